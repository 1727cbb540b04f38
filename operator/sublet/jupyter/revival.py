"""Have a restarted server reopen a save's sessions itself, under the ids that open tabs remember."""


def revival_environment(path: str) -> dict[str, str]:
    """Return the environment variables for the pod that will restore the save in `path`.

    They make the server run the save's copy of `sublet.kernel.reopen_sessions`, which reopens the sessions under the
    ids that open browser tabs remember. They do no harm once the save is gone.
    """
    # The variable is a list of paths separated by colons.
    return {"JUPYTER_CONFIG_PATH": path} if path and ":" not in path else {}
