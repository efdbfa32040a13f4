"""Arguments that several commands take."""

import os
import sys
from typing import Annotated, Any

from typer import Argument

from onceflow.errors import Invalid, InvalidValue

ExecId = Annotated[str, Argument(metavar="EXEC", help="The execution's id.")]


def read_argument(text: str, limit: int) -> str | bytes:
    """The text itself, or what `@file` or `-` holds: up to one byte past `limit`, which the parser then refuses."""
    if text == "-":
        return sys.stdin.buffer.read(limit + 1)
    if text.startswith("@"):
        with open(os.path.expanduser(text[1:]), "rb") as file:
            return file.read(limit + 1)
    return text


def json_value(text: str | None, name: str) -> Any:
    from onceflow.values import MAX_VALUE_BYTES, parse

    if text is None:
        return None
    source = " (standard input)" if text == "-" else f" ({text[1:]})" if text.startswith("@") else ""
    try:
        return parse(read_argument(text, MAX_VALUE_BYTES), name + source)
    except InvalidValue as error:
        if not source and os.path.isfile(text):
            raise Invalid(f"{name} is not JSON; to read that file, write @{text}") from None
        if text[:1].isalpha():
            raise Invalid(f"""{error}. Text needs double quotes, as in '"yes"'""") from None
        raise Invalid(str(error)) from None


def json_object(text: str | None, name: str) -> dict[str, Any] | None:
    value = json_value(text, name)
    if text is not None and not isinstance(value, dict):
        raise Invalid(f"{name} must be a JSON object, with the channels' names as keys")
    return value if isinstance(value, dict) else None


def pairs(texts: list[str] | None, option: str) -> list[tuple[str, str]]:
    parts = [text.partition("=") for text in texts or ()]
    if not all(name and equals for name, equals, _ in parts):
        raise Invalid(f"{option} takes NAME=VALUE")
    return [(name, value) for name, _, value in parts]
