"""Calling a user's function, and putting what came of it into a report. The engine decides what the report means."""

import inspect
import traceback
from collections.abc import Awaitable
from typing import Any

from onceflow import errors
from onceflow.app import Registration, TaskFunction
from onceflow.engine.assignment import Assignment
from onceflow.engine.channels import is_number
from onceflow.engine.commands import Complete, Fail, Interrupt
from onceflow.engine.limits import MAX_TRACEBACK_CHARS
from onceflow.job import Job, Result
from onceflow.values import clean_text, describe_error, normalize
from onceflow.worker.controls import Stopped

TaskReport = Complete | Fail | Interrupt


def failure(job: Assignment, error: str, *, retryable: bool = True, **details: Any) -> Fail:
    return Fail(
        key=job.key, generation=job.generation, attempt=job.attempt, error=error, retryable=retryable, **details
    )


def call(function: TaskFunction, job: Job) -> Any:
    value = function(job)
    if not inspect.isawaitable(value):
        return value
    import asyncio

    async def wait(awaitable: Awaitable[Any]) -> Any:
        try:
            return await awaitable
        except asyncio.CancelledError as error:
            raise RuntimeError("the task was cancelled by asyncio") from error

    try:
        return asyncio.run(wait(value))
    except BaseExceptionGroup as group:  # as a TaskGroup raises
        signals: BaseException | None = group.subgroup((errors.Interrupt, Stopped))
        if signals is None:
            raise
        while isinstance(signals, BaseExceptionGroup):
            signals = signals.exceptions[0]
        raise signals from None


def report_of_task(task: Registration, assignment: Assignment, job: Job) -> TaskReport:
    try:
        try:
            value = call(task.function, job)
        except errors.Interrupt as question:
            return Interrupt(
                key=assignment.key,
                generation=assignment.generation,
                attempt=assignment.attempt,
                payload=normalize(question.payload, "payload"),
                usage=_usage(question.usage),
            )
        except (errors.Retry, errors.Fail) as known:
            return known_failure(assignment, known)
        except Stopped:
            return failure(assignment, "it stopped before a step, because it was no longer wanted", uncertain=True)
        except (Exception, SystemExit) as error:
            uncertain = not isinstance(error, task.retry_on)
            return failure(assignment, describe_error(error), uncertain=uncertain, traceback=_traceback(error))
        return success(assignment, value)
    except errors.InvalidValue as unusable:
        return failure(assignment, clean_text(str(unusable)), retryable=False, reason="invalid_output")


def _traceback(error: BaseException) -> str:
    """From the user's function on."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return clean_text("".join(traceback.format_exception(type(error), error, frames)), MAX_TRACEBACK_CHARS)


def known_failure(assignment: Assignment, known: errors.Retry | errors.Fail) -> Fail:
    try:
        usage = _usage(known.usage)
    except errors.InvalidValue:
        usage = None  # that nothing happened matters more
    error = clean_text(str(known)) or type(known).__name__
    return failure(assignment, error, retryable=isinstance(known, errors.Retry), usage=usage)


def success(assignment: Assignment, value: Any) -> Complete:
    key, generation, attempt = assignment.key, assignment.generation, assignment.attempt
    if not isinstance(value, Result):
        return Complete(key=key, generation=generation, attempt=attempt, output=normalize(value, "output"))
    writes = None if value.writes is None else normalize(value.writes, "writes")
    if not isinstance(writes, dict | None):
        raise errors.InvalidValue("writes must map channel names to values")
    if not isinstance(value.next, str | None):
        raise errors.InvalidValue("next must be the id of a node")
    return Complete(
        key=key,
        generation=generation,
        attempt=attempt,
        output=normalize(value.output, "output"),
        writes=writes,
        next=value.next and clean_text(value.next, 256),
        usage=_usage(value.usage),
    )


def _usage(usage: Any) -> dict[str, int | float] | None:
    if usage is None:
        return None
    amounts = normalize(usage, "usage")
    if not isinstance(amounts, dict) or not all(map(is_number, amounts.values())):
        raise errors.InvalidValue("usage must map names to numbers")
    return amounts
