"""Asking a user's reconciler what became of a halted attempt."""

from msgspec.structs import replace

from onceflow import errors
from onceflow.app import TaskFunction
from onceflow.engine.assignment import Assignment
from onceflow.engine.commands import RECONCILER, Complete, Fail, Resolution
from onceflow.engine.state import State
from onceflow.job import Job
from onceflow.runtime.context import Runtime
from onceflow.values import describe_error
from onceflow.worker.controls import JobControls
from onceflow.worker.outcomes import call, failure, known_failure, success


def ask(
    runtime: Runtime, reconciler: TaskFunction, job: Assignment, state: State, trace: str | None
) -> Complete | Fail:
    verdict: Complete | Fail
    try:
        value = call(reconciler, Job(job, state, JobControls(runtime, job, alive_until=0), trace))
        if isinstance(value, errors.Retry | errors.Fail) or value is errors.Retry or value is errors.Fail:
            raise value  # a verdict may be returned as well as raised
        if value is None:
            return failure(job, "the reconciler cannot tell yet", reason="undecided")
        verdict = success(job, value)
    except (errors.Retry, errors.Fail) as known:
        verdict = known_failure(job, known)
    except (Exception, SystemExit, errors.Interrupt) as error:
        return failure(job, f"the reconciler raised {describe_error(error)}", reason="undecided")
    evidence = getattr(verdict, "error", None) or f"{getattr(reconciler, '__name__', 'it')} found the result"
    return replace(verdict, resolution=Resolution(by=RECONCILER, evidence=evidence, step=job.halted_step))
