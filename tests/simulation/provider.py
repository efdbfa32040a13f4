"""The outside world: the tasks that act on it, its record of what they did, and reconcilers that read that record."""

from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from onceflow import App, Fail, Interrupt, Result, Retry
from onceflow.clock import SECOND
from onceflow.testing import Crash
from tests.simulation.flows import pick

LARGE = "x" * 100_000  # too large for a message, and for an item

MISHAPS = {"retry": 4, "fail": 3, "error before": 2, "error after": 2, "crash before": 1, "crash after": 1}
MISHAPS |= {"slow before": 3, "slow after": 1, "unusable output": 1}


@dataclass(frozen=True)
class Act:
    """`place` names it without the engine's idempotency key, so that a wrong key cannot hide a repeat."""

    exec_id: str
    place: tuple
    receipt: str
    undoable: bool = False
    undoes: str | None = None
    repeatable: bool = False


def act_of(job, step=None, repeatable=False):
    receipt = receipt_of(job.idempotency_key, step)
    if job.key.startswith("undo:"):
        return Act(job.exec_id, ("undo", job.output["receipt"]), receipt, undoes=job.output["receipt"])
    place = (job.key, job.visits[job.node], step)
    return Act(job.exec_id, place, receipt, job.meta.get("undoable", False), repeatable=repeatable)


def receipt_of(idempotency_key, step):
    return f"{idempotency_key}/{step}" if step else idempotency_key


def _failing(job):
    raise Fail("this flow always rolls back")


class Provider:
    def __init__(self, world):
        self.acts = {}  # by receipt, oldest first
        self.moments = {}
        self._places = set()
        self._world = world
        self._rng = world.rng
        self._in_slots = []
        self._mishap_rate = world.rng.choice([0.1, 0.3, 0.6])
        self._large_rate = world.rng.choice([0] * 9 + [0.3])

    def app(self, flows):
        app = App(flows=flows)
        tasks = {"effect": self._effect, "unreconciled": self._effect, "undo": self._effect}
        tasks |= {"upsert": self._upsert, "reading": self._reading, "stepping": self._stepping, "failing": _failing}
        for kind, function in tasks.items():
            app.task(kind)(partial(self._run, function))
        for kind in ("effect", "undo", "upsert", "remote"):
            app.reconcile(kind)(self._reconcile)
        app.reconcile("stepping", step="first")(self._reconcile)
        return app

    def perform(self, act, begun_at):
        """Acts, unless a mishap comes first. `Retry` and `Fail` are raised only when they are true."""
        world = self._world
        mishap = self._mishap()
        if mishap == "slow before" and not (act and act.repeatable):
            self._suffer(mishap, "before")
            mishap = self._rng.choice([None, "retry", "error after"])
        if mishap == "retry":
            raise Retry("busy")
        if mishap == "fail" and act and act.receipt in self.acts:
            mishap = None
        # An idempotent write that outlives its timeout may land at any time, and no engine can order that.
        mishap = "slow after" if mishap == "slow before" else mishap
        self._suffer(mishap, "before")
        if act:
            self._fire(act, begun_at)
        self._suffer(mishap, "after")
        if mishap == "unusable output":
            return float("nan")
        output = {"receipt": act and act.receipt}
        if self._rng.random() < self._large_rate:
            world.counts["large value"] += 1
            output["padding"] = LARGE
        return output

    def _mishap(self):
        if self._world.calm or self._rng.random() >= self._mishap_rate:
            return None
        mishap = pick(self._rng, MISHAPS)
        self._world.note(f"task: {mishap}")
        return mishap

    def _suffer(self, mishap, when):
        if mishap == "fail":
            raise Fail("declined")
        if mishap == f"error {when}":
            raise ConnectionError("the provider hung up")
        if mishap == f"crash {when}":
            raise Crash
        if mishap == f"slow {when}":
            self._world.baton.work_for(self._rng.choice([30, 70, 200, 400]) * SECOND)
        elif self._rng.random() < 0.5:
            self._world.baton.pause()

    def _fire(self, act, begun_at):
        world, witness = self._world, self._world.witness
        world.log(f"fires {act.exec_id} {act.place}")
        what = f"{act.place} of {act.exec_id}"
        if not act.repeatable:
            world.counts["compensation" if act.undoes else "side effect"] += 1
            if (act.exec_id, act.place) in self._places or act.receipt in self.acts:
                world.violation("at most once", f"{what} fired twice")
            cancelled_at = witness.cancelled_at.get(act.exec_id)
            if cancelled_at is not None and not act.undoes and (begun_at is None or begun_at > cancelled_at):
                world.violation("nothing starts after a cancel", f"{what} was not claimed when the cancel was decided")
        self._places.add((act.exec_id, act.place))
        self.acts.setdefault(act.receipt, act)
        self.moments.setdefault(act.receipt, world.moment)

    def _run(self, function, job):
        with self._slot(job.meta.get("slots") if not job.key.startswith("undo:") else None):
            output = function(job)
        if job.key.startswith("undo:"):
            return output
        return Result(output=output, writes={"log": job.key, "total": 1}, usage={"calls": 1})

    @contextmanager
    def _slot(self, slots):
        mine = (slots, self._world.baton.holder)
        self._in_slots.append(mine)
        if slots and sum(size == slots and actor.alive for size, actor in self._in_slots) > slots:
            self._world.violation("concurrency", f"more than {slots} tasks of one key run at once")
        try:
            yield
        finally:
            self._in_slots.remove(mine)

    def _effect(self, job):
        return self.perform(act_of(job), self._world.baton.holder.claimed_at)

    def _upsert(self, job):
        return self.perform(act_of(job, repeatable=True), None)

    def _reading(self, job):
        self._maybe_ask(job)
        return self.perform(None, None)

    def _stepping(self, job):
        for step in ("first", "second"):
            job.step(step, partial(self.perform, act_of(job, step), self._world.moment))
            self._maybe_ask(job)
        return self.perform(None, None)

    def _maybe_ask(self, job):
        if not job.resumed and self._rng.random() < 0.25:
            raise Interrupt("may I?")

    def _reconcile(self, job):
        world = self._world
        receipt = receipt_of(job.idempotency_key, job.halted_step)
        fired = receipt in self.acts
        world.log(f"reconciler finds {job.exec_id} {job.key} {'fired' if fired else 'not fired'}")
        world.baton.pause(0 if world.calm else self._rng.choice([0, 0, 20 * SECOND, 100 * SECOND]))
        if not world.calm and self._rng.random() < 0.2:
            return None
        if fired:
            return {"receipt": receipt}
        raise (Retry if job.key.startswith("undo:") or self._rng.random() < 0.7 else Fail)("not found")
