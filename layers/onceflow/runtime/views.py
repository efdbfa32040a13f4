"""The state that a job sees when it is not the live one."""

from onceflow.engine.assignment import Assignment
from onceflow.engine.state import State
from onceflow.runtime.context import Runtime


def state_seen_by(runtime: Runtime, job: Assignment) -> State:
    """For a parallel task, the state in which its group opened. For a child's compensator, the child's final state.

    Once that child is deleted, its compensator has only `job.output` and `job.item`.
    """
    assert job.view is not None
    if job.view.seq is not None:
        return runtime.log.view(job.view.exec_id, job.view.seq)
    return runtime.log.take(job.view.exec_id).state
