"""The errors that only a journal raises."""

from typing import TYPE_CHECKING

from onceflow.clock import to_iso
from onceflow.errors import ConfigError, OnceflowError

if TYPE_CHECKING:
    from onceflow.journal.journal import RunStart
    from onceflow.journal.steplog import StepStatus


class RunMismatch(ConfigError):
    """The run exists, and began with another kind, flow, saga flag or input. Nothing was written."""

    def __init__(self, message: str, stored: "RunStart") -> None:
        super().__init__(message)
        self.stored = stored


class OutcomeUnknown(OnceflowError):
    """A side effect was claimed and has no result. It is not run again until someone resolves it."""

    def __init__(self, run_id: str, status: "StepStatus") -> None:
        super().__init__(run_id, status)
        self.run_id = run_id
        self.status = status
        self.scope = status.scope
        self.name = status.name

    def __str__(self) -> str:
        status = self.status
        if status.effect_ran:
            cause = f"ran, but its result could not be stored ({status.error})"
        elif status.alive_until:
            cause = f"has not reported; its holder is dead, or will be by {to_iso(status.alive_until)}"
        else:
            cause = f"raised {status.error}, and may have taken effect"
        scope = f", scope={self.scope!r}" if self.scope else ""
        return (
            f"attempt {status.attempt} of step {self.name!r} in run {self.run_id!r} {cause}. Find out what happened, "
            f"then call journal.resolve({self.run_id!r}, {self.name!r}, 'done' | 'retry' | 'failed'{scope})"
        )


class StillRunning(OnceflowError):
    """Another call with the same key may be at work. This is no halt: try again later."""

    def __init__(self, run_id: str, alive_until: int) -> None:
        super().__init__(run_id, alive_until)
        self.run_id = run_id
        self.alive_until = alive_until

    def __str__(self) -> str:
        return f"run {self.run_id!r} may be still running in another call, until {to_iso(self.alive_until)} at most"
