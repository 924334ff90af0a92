"""Values of a study file, with their comments."""

from typing import Any

import tomlkit

from phenorisk.study.study_file import FILL_IN


def commented(value: Any, comment: str = "") -> Any:
    """A value that stays on one line. The comment may quote the data, so it cannot start another line."""
    item: Any
    if isinstance(value, dict):
        item = tomlkit.inline_table()
        item.update(value)
    elif isinstance(value, list):
        item = tomlkit.array()
        item.extend(map(commented, value))
    else:
        item = tomlkit.item(value)
    if comment:
        item.trivia.comment_ws, item.trivia.comment = "  ", f"# {printable(comment)}"
    return item


def fill_in(why: str, key: str | None = None) -> Any:
    return commented(FILL_IN if key is None else {key: FILL_IN}, why)


def printable(text: str) -> str:
    return "".join(mark if mark.isprintable() else " " for mark in text)
