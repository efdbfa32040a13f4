"""The state that a job sees when it is not the live one."""

from onceflow.engine.assignment import Assignment
from onceflow.engine.state import State
from onceflow.runtime.context import Runtime


def state_seen_by(runtime: Runtime, job: Assignment) -> State:
    """For a parallel task, the state in which its group opened or, once it is resumed, the latest.

    A child's compensator sees the child's final state. Once that child is deleted, it has only `job.output`
    and `job.item`.
    """
    assert job.view is not None
    if job.view.seq is not None:
        return runtime.log.view(job.view.exec_id, job.view.seq)
    head = runtime.log.take(job.view.exec_id)
    runtime.log.keep(head)  # only a later `take` changes it
    return head.state
