"""Results, for people or as JSON."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from onceflow.cli.text import harmless

if TYPE_CHECKING:
    from rich.console import Console, RenderableType


@dataclass
class Output:
    json: Annotated[bool, Option("--json", help="Print JSON, for scripts. Errors are JSON too, on stderr.")] = False

    @cached_property
    def console(self) -> "Console":
        return plain_console(sys.stdout)

    def show(self, data: Any, for_people: "str | Callable[[], RenderableType]") -> None:
        if self.json:
            import msgspec

            # JSON is UTF-8 whatever the locale.
            sys.stdout.buffer.write(harmless(msgspec.json.encode(data).decode()).encode() + b"\n")
            sys.stdout.buffer.flush()
        elif isinstance(for_people, str):
            print(harmless(for_people), flush=True)
        else:
            self.console.print(for_people())


def plain_console(file: TextIO) -> "Console":
    """It wraps no line, so that ids and commands can be copied."""
    from rich.console import Console

    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)


def note(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


@contextmanager
def prints_to_stderr() -> Iterator[TextIO]:
    """Keeps what the user's code prints out of the result, also from a subprocess. Gives the real standard output."""
    stdout = sys.stdout
    stdout.flush()
    with open(os.dup(1), "w", encoding=stdout.encoding, errors="backslashreplace") as real:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                yield real
        finally:
            stdout.flush()
            os.dup2(real.fileno(), 1)
