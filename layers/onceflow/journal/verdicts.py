"""Ending a halt: someone who has found out what happened says so."""

from typing import Any, get_args

from onceflow.clock import Clock, to_iso
from onceflow.errors import ConfigError, Conflict, InvalidValue, NotFound, Rejected
from onceflow.journal.record import Record
from onceflow.journal.steplog import Slot, StepLog, slot_record
from onceflow.terms import Outcome
from onceflow.values import clean_text, fingerprint, marshal, normalize

MAX_EVIDENCE_BYTES = 4096  # with the limits on texts, this keeps all but a value out of S3


class Verdict:
    def __init__(self, outcome: str, value: Any, error: str | None, by: str, evidence: Any) -> None:
        if outcome not in get_args(Outcome):
            raise ConfigError(f"an outcome is one of {', '.join(get_args(Outcome))}, not {outcome!r}")
        if value is not None and outcome != "done":
            raise ConfigError(f"only the outcome 'done' takes a value, not {outcome!r}")
        if len(marshal(evidence, "evidence")) > MAX_EVIDENCE_BYTES:
            raise InvalidValue(f"evidence may have {MAX_EVIDENCE_BYTES} bytes; give a link to anything larger")
        self._outcome = outcome
        self._resolution = {"by": clean_text(by, 256), "evidence": normalize(evidence)}
        self._details: dict[str, Any] = (
            {"value": normalize(value)}
            if outcome == "done"
            else {"error": clean_text(str(error or f"resolved as {outcome} by {by}"))}
        )

    def give(self, log: StepLog, clock: Clock, *, force: bool) -> None:
        while (last := log.last()).state == "open":
            now = clock()
            if not force:
                self._check_open(log, last, now)
            if log.append(last, self._record(last, now))[0]:
                return
        if not last.attempt:
            raise NotFound(f"{log} has never been claimed, so there is nothing to resolve")
        standing = "retry" if last.state == "not_started" else last.state
        if standing != self._outcome:
            raise Conflict(f"{log} has the outcome {standing!r} already, and the first outcome stands")
        if standing == "done" and fingerprint(last.value) != fingerprint(self._details["value"]):
            raise Conflict(f"{log} is done already, with another value, and the first outcome stands")

    def _check_open(self, log: StepLog, last: Slot, now: int) -> None:
        if now < last.alive_until:
            raise Rejected(
                f"the holder of {log} may still be running, until {to_iso(last.alive_until)}. "
                "Wait, or pass force=True if you know that it has stopped"
            )
        if last.event == "unstored" and self._outcome != "done":
            raise Conflict(f"{log} is recorded as having run; resolve it as 'done', or pass force=True")

    def _record(self, last: Slot, now: int) -> Record:
        return slot_record(self._outcome, last.attempt, resolution=self._resolution | {"at": now}, **self._details)
