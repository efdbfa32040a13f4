"""Archiving and deleting. A conditional write succeeds again once its record is gone, so removal takes two phases:
a tombstone at once, and the records only after a grace period that outlasts every invocation."""

from onceflow.clock import DAY
from onceflow.runtime.context import Runtime
from onceflow.storage.codec import record_of
from onceflow.storage.index import INDEX
from onceflow.storage.letters import PARKED, REFUSED
from onceflow.storage.log import QUARANTINE, TOMBSTONE, Head, Tombstone
from onceflow.storage.messages import blob_prefix
from onceflow.storage.timers import TimerMessage

GRACE_MS = DAY
PURGE_TIMER = "purge"
_PAGES_PER_PURGE = 5
_PAGE_SIZE = 1000


def remove(runtime: Runtime, head: Head) -> None:
    """The tombstone comes last, so nothing is owed once it is there."""
    state = head.state
    assert state.removal is not None
    exec_id = state.exec_id
    tombstone = Tombstone(state.removal, purge_at=state.updated_at + GRACE_MS)
    if state.removal == "archive":
        runtime.archive.write(state, runtime.log.decisions(head))
        runtime.index.update(state, with_attributes=False)
    else:
        runtime.store.delete_many(exec_id, [entry.name for entry in runtime.store.entries(exec_id, INDEX)])
    _arm_purge(runtime, exec_id, tombstone.purge_at)
    runtime.store.insert(exec_id, TOMBSTONE, record_of(tombstone))


def _arm_purge(runtime: Runtime, exec_id: str, due: int) -> None:
    runtime.timers.arm([TimerMessage(exec_id=exec_id, timer_id=PURGE_TIMER, due=due)])


def purge(runtime: Runtime, exec_id: str, tombstone: Tombstone) -> None:
    """Deletes a bounded number of records, and sets its timer again if more are left."""
    if runtime.clock() < tombstone.purge_at:
        return _arm_purge(runtime, exec_id, tombstone.purge_at)
    kept = ("run:", TOMBSTONE, QUARANTINE, PARKED, *((INDEX, REFUSED) if tombstone.how == "archive" else ()))
    kept_blobs: set[str] = set()
    rounds = 0
    for page in runtime.store.pages(exec_id, " ", "~", page_size=_PAGE_SIZE):
        if rounds == _PAGES_PER_PURGE:
            return _arm_purge(runtime, exec_id, runtime.clock())
        doomed = [entry.name for entry in page if not entry.name.startswith(kept)]
        kept_blobs.update(entry.blob for entry in page if entry.blob and entry.name.startswith(kept))
        runtime.store.delete_many(exec_id, doomed)
        rounds += bool(doomed)
    runtime.blobs.delete_prefix(f"runs/{exec_id}/", keep=kept_blobs)
    return runtime.blobs.delete_prefix(blob_prefix(exec_id))
