"""The command line. Each command imports what it needs when it runs, so that the others start quickly."""

import sys
from collections.abc import Sequence

from onceflow.cli.exits import explain


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        from onceflow.cli.program import run_program

        return run_program(words)
    except Exception as error:
        fault = explain(error)
        if fault is None:
            raise
        fault.report(as_json="--json" in words)
        return fault.exit
