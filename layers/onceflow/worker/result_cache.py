"""The keys of the result cache. A hit is certain to have seen the same values that this job would."""

from collections.abc import Collection

from msgspec import UNSET

from onceflow.engine.assignment import Assignment
from onceflow.engine.commands import Complete
from onceflow.engine.state import State
from onceflow.flow.model import FLOW_VARIABLES
from onceflow.job import job_value
from onceflow.runtime.context import Runtime
from onceflow.values import fingerprint

# A cached task adds no usage, so `counters` differs between a run that hit and one that missed.
_USUAL = tuple(name for name in FLOW_VARIABLES if name != "counters")


class CacheKeys:
    """Without a key of the node's own there are two: a narrow one, and a wide one for a task that read beyond it."""

    def __init__(self, runtime: Runtime, job: Assignment, state: State) -> None:
        self._runtime = runtime
        self._job = job
        self._state = state
        self._narrow = () if job.cache_key or job.index is not None else _USUAL

    def look_up(self) -> Complete | None:
        job = self._job
        for names in [self._narrow] if job.cache_key else [self._narrow, FLOW_VARIABLES]:
            key = self._key(names)
            if hit := self._runtime.notes.result(key):
                return Complete(
                    key=job.key,
                    generation=job.generation,
                    attempt=job.attempt,
                    output=hit.output,
                    writes=hit.writes,
                    next=hit.next,
                    cache_key=key,
                    cached=True,
                )
        return None

    def key_after_reading(self, read: Collection[str]) -> str:
        beyond = any(name in read and name not in self._narrow for name in (*FLOW_VARIABLES, "index"))
        return self._key(FLOW_VARIABLES if beyond and not self._job.cache_key else self._narrow)

    def _key(self, names: tuple[str, ...]) -> str:
        job, state = self._job, self._state
        own = job.cache_key or [job.item, job.index if names else None]
        answer = [] if job.resume is UNSET else [job.resume]
        values = [self._digest(name) for name in names]
        return fingerprint([state.flow, state.version, job.node, own, answer, values])

    def _digest(self, name: str) -> str:
        """Hashing the same large input for every item would make a map quadratic."""
        job, state = self._job, self._state
        value = job_value(name, job, state)
        if value is not getattr(state, name):
            return fingerprint(value)
        key = ("digest", state.exec_id, state.seq, name)
        digest: str | None = self._runtime.per_view.get(key)
        if digest is None:
            self._runtime.per_view.put(key, digest := fingerprint(value), 0)
        return digest
