
from collections.abc import Sequence

MAX_ITEMS = 20


def one_line(text: str, limit: int = 200) -> str:
    text = "".join(character if character.isprintable() else " " for character in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."


def short_list(items: Sequence[str]) -> tuple[str, ...]:
    shown = items if len(items) <= MAX_ITEMS else [*items[: MAX_ITEMS - 1], "and more"]
    return tuple(one_line(item) for item in shown)
