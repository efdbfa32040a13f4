"""Two drivers of one run, in every order of their AWS calls and effects."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onceflow.journal import Conflict, Fail, OutcomeUnknown, Retry, RunStart
from tests.journal.support import Effect, never


class Turns:
    """Lets one driver run at a time, from one `pause` to the next, and tries every order."""

    def __init__(self, wire):
        self._own = threading.local()
        self._paused = threading.Semaphore(0)
        wire.on("before-call", self.pause)

    def pause(self, **_):
        if turn := getattr(self._own, "turn", None):
            self._paused.release()
            turn.acquire()

    def every_order(self, drivers_for, *, alike=False):
        """Yields each run's id and what its drivers returned or raised. Of drivers that are `alike`, one goes first."""
        untried = [[0] if alike else []]
        for number in itertools.count():
            if not untried:
                return
            run_id = f"run-{number}"
            yield run_id, self._play(drivers_for(run_id), untried.pop(), untried)

    def _play(self, drivers, script, untried):
        turns = [threading.Semaphore(0) for _ in drivers]
        results = {}

        def drive(index):
            self._own.turn = turns[index]
            try:
                results[index] = drivers[index]()
            except Exception as error:
                results[index] = error
            self._paused.release()

        with ThreadPoolExecutor(len(drivers)) as pool:
            for index in range(len(drivers)):
                pool.submit(drive, index)
                self._paused.acquire()
            order = []
            while ready := [index for index in range(len(drivers)) if index not in results]:
                if len(order) < len(script):
                    order.append(script[len(order)])
                else:
                    untried += [[*order, other] for other in ready[1:]]
                    order.append(ready[0])
                turns[order[-1]].release()
                self._paused.acquire()
        return [results[index] for index in range(len(drivers))]


@pytest.fixture
def turns(wire):
    return Turns(wire)


@pytest.fixture
def effects():
    return {}


@pytest.fixture
def charge(turns, effects):
    def charge(run_id, who):
        turns.pause()
        effects.setdefault(run_id, []).append(who)
        return who

    return charge


def test_one_effect_and_one_result_the_same_for_both(journal, turns, effects, charge):
    def drive(run_id, who):
        if (begun := journal.begin(run_id, RunStart("test"))).done:
            return begun.result
        return journal.complete(run_id, [who, journal.step(run_id, "charge", lambda: charge(run_id, who))])

    seen = set()
    for run_id, results in turns.every_order(lambda id: [lambda: drive(id, "a"), lambda: drive(id, "b")], alike=True):
        (charger,) = effects[run_id]
        held = drive(run_id, "later")
        answers = [result for result in results if not isinstance(result, OutcomeUnknown)]
        assert answers in ([held], [held, held])
        assert held[1] == charger
        seen.add((*held, len(answers)))
    assert seen >= {("a", "a", 1), ("a", "a", 2), ("b", "b", 1), ("b", "a", 2), ("a", "b", 2)}


@pytest.mark.parametrize("other_safety", ["side_effect", "idempotent"])
def test_a_granted_attempt_has_one_result(journal, turns, effects, charge, other_safety):
    def drivers(run_id):
        with pytest.raises(Retry):
            journal.step(run_id, "s", Effect(Retry()))
        other = (lambda: charge(run_id, "b")) if other_safety == "side_effect" else (lambda: "b")
        return [
            lambda: journal.step(run_id, "s", lambda: charge(run_id, "a")),
            lambda: journal.step(run_id, "s", other, other_safety),
        ]

    winners = set()
    for run_id, results in turns.every_order(drivers, alike=other_safety == "side_effect"):
        held = journal.step(run_id, "s", never)
        assert effects.get(run_id, []) == ([] if (held, other_safety) == ("b", "idempotent") else [held])
        assert all(result == held or isinstance(result, OutcomeUnknown) for result in results)
        winners.add(held)
    assert winners == {"a", "b"}


def test_a_holder_and_an_operator_agree_on_who_was_first(journal, turns, charge):
    def drivers(run_id):
        return [
            lambda: journal.step(run_id, "s", lambda: charge(run_id, "a")),
            lambda: journal.resolve(run_id, "s", "failed", force=True),
        ]

    seen = set()
    for run_id, (holder, operator) in turns.every_order(drivers):
        seen.add((journal.scoped_steps(run_id)[0].state, type(holder), type(operator).__name__))
    assert seen == {("failed", Fail, "NoneType"), ("done", str, Conflict.__name__), ("done", str, "NotFound")}
