"""Exit codes, and what is said about each fault that can be foreseen."""

import json
import sys
from enum import IntEnum
from typing import Any

from onceflow.cli.text import harmless
from onceflow.errors import ConfigError, OnceflowError, Pending, Refused, UnreadableRecord

_LOCAL_EXTRA = ("moto", "rich", "typer", "yaml")


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    INVALID = 2
    NOT_FOUND = 3
    REFUSED = 4
    PENDING = 5
    HALTED = 6
    UNREACHABLE = 7


_BY_REFUSAL = {"invalid": Exit.INVALID, "not_found": Exit.NOT_FOUND}
_BY_STATUS = {
    "completed": Exit.OK,
    "failed": Exit.FAILED,
    "cancelled": Exit.FAILED,
    "halted": Exit.HALTED,
    "quarantined": Exit.HALTED,
}


def exit_for(status: str) -> Exit:
    return _BY_STATUS.get(status, Exit.PENDING)


class Fault(Exception):
    def __init__(self, exit: Exit, message: str, code: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.exit = exit
        self._fields = {"code": code or exit.name.lower(), "detail": message, **details}

    def report(self, as_json: bool) -> None:
        print(json.dumps({"error": self._fields}) if as_json else harmless(f"onceflow: {self}"), file=sys.stderr)


def explain(error: Exception) -> Fault | None:
    """None for a bug, which keeps its traceback."""
    match error:
        case Fault():
            return error
        case ModuleNotFoundError(name=str(name)) if name.partition(".")[0] in _LOCAL_EXTRA:
            return Fault(
                Exit.INVALID,
                f"the command line needs the extra onceflow[local], and {name} is missing. Install onceflow again from "
                "the same place, with the extra: pip install 'onceflow[local] @ <its wheel or git URL>'",
            )
        case Refused():
            return Fault(_BY_REFUSAL.get(error.code, Exit.REFUSED), str(error), error.code)
        case Pending():
            return Fault(Exit.PENDING, str(error), exec_id=error.exec_id, command_id=error.command_id)
        case UnreadableRecord():
            return Fault(Exit.FAILED, str(error), "unreadable")
        case ConfigError():
            return _from_aws(error.__cause__, str(error)) or Fault(Exit.INVALID, str(error))
        case OnceflowError():
            return Fault(Exit.FAILED, str(error))
        case OSError(filename=str(file)):
            return Fault(Exit.INVALID, f"{file}: {error.strerror}")
    return _from_aws(error, str(error))


def _from_aws(error: BaseException | None, message: str) -> Fault | None:
    if "botocore" not in sys.modules:
        return None
    from botocore import exceptions

    match error:
        case exceptions.NoCredentialsError():
            message = "no AWS credentials were found; give --profile, or sign in with the AWS CLI"
        case exceptions.NoRegionError():
            message = "no AWS region is set; give --region, or set AWS_DEFAULT_REGION"
    return (
        Fault(Exit.UNREACHABLE, message)
        if isinstance(error, exceptions.BotoCoreError | exceptions.ClientError)
        else None
    )
