"""The configuration file that a restarted Jupyter server runs, so that its open tabs stay attached."""

from functools import cache
from importlib.resources import files

from sublet.kernel.reopen_sessions import CONFIG_FILE, SAVE_VARIABLE

__all__ = ["CONFIG_FILE", "revival_environment", "server_config"]


@cache
def server_config() -> str:
    """Return the text of CONFIG_FILE, which belongs in any folder that Jupyter searches for configuration."""
    sources = (files("sublet.kernel") / name for name in ("reopen_sessions.py", "renew_login.py"))
    return "\n\n".join(f"{source.read_text('utf-8')}\n\ninstall()\n" for source in sources)


def revival_environment(path: str) -> dict[str, str]:
    """Return the variables that tell `server_config` which save is to be restored. They do no harm afterwards."""
    return {SAVE_VARIABLE: path} if path else {}
