"""Logs and metrics, as Powertools formats them. Give these ids and causes only: payloads stay out of logs."""

import logging
import sys
from functools import cached_property
from typing import Literal, TextIO

from onceflow.aws.clients import AWS_ERRORS
from onceflow.errors import OnceflowError
from onceflow.values import clean_text, marshal

Metric = Literal["Halts", "Quarantines", "DeadLetters", "Contradictions"]
_ALERTS: dict[Metric, str] = {
    "Halts": "an execution has halted",
    "Quarantines": "an execution is quarantined",
    "DeadLetters": "a message was refused, and is kept as a dead letter",
    "Contradictions": "a late result contradicts a verdict",
}


def cause_of(error: BaseException) -> str:
    return clean_text(f"{type(error).__name__}: {error}", 2000)


class Telemetry:
    """Powertools is imported on first use: a step that goes well logs nothing, and so costs nothing."""

    def __init__(self, service: str, out: TextIO | None) -> None:
        self._service = service
        self._out = out

    @cached_property
    def _formatter(self) -> logging.Formatter:
        from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter

        return LambdaPowertoolsFormatter(service=self._service, utc=True, location=None)

    def log(self, level: int, message: str, **fields: object) -> None:
        record = logging.makeLogRecord({"msg": message, "levelno": level, "levelname": logging.getLevelName(level)})
        record.__dict__.update(fields)
        self._write(self._formatter.format(record))

    def failure(self, message: str, error: BaseException, **fields: object) -> None:
        """The text of an unforeseen error could quote a payload, so only its type and place are logged."""
        cause = cause_of(error) if isinstance(error, (OnceflowError, *AWS_ERRORS)) else type(error).__name__
        place = error.__traceback__
        while place and place.tb_next:
            place = place.tb_next
        where = place and f"{place.tb_frame.f_code.co_filename}:{place.tb_lineno}"
        self.log(logging.ERROR, message, cause=cause, where=where, **fields)

    def alert(self, metric: Metric, **fields: object) -> None:
        from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

        self.log(logging.WARNING, _ALERTS[metric], **fields)
        metrics = EphemeralMetrics(namespace="onceflow", service=self._service)
        metrics.add_metric(metric, MetricUnit.Count, 1)
        self._write(marshal(metrics.serialize_metric_set()).decode())

    def _write(self, line: str) -> None:
        out = self._out or sys.stdout
        out.write(line + "\n")
        out.flush()
