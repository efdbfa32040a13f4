"""The one task that every app has. It lets `onceflow smoke` prove a deployment without touching the user's tasks."""

from onceflow.job import Job

PROBE_KIND = "onceflow.probe"


def probe(job: Job) -> object:
    """By the node's `meta`: `raise` leaves the outcome unknown, and `echo` returns the input. It touches nothing."""
    if job.meta.get("raise"):
        raise RuntimeError("the probe was asked to raise")
    return job.input if job.meta.get("echo") else job.key
