"""Every way out of a halt, for tasks and for the steps inside them."""

import contextlib

import pytest

from onceflow import App, Conflict, Fail, Interrupt, Invalid, NotFound, Rejected, Result, Retry
from onceflow.testing import Crash
from tests.behaviour.support import Effects, chain, events, finish, flow, node, raises, task
from tests.behaviour.test_tasks import overrunning

CHARGE_THEN_SHIP = flow(
    task("charge", next="ship", on_failure="sorry", retry={"max_attempts": 1}), task("ship"), task("sorry")
)


def first_attempt_raises(job):
    if job.attempt == 1:
        raise TimeoutError("the bank did not answer")
    return "second"


@pytest.fixture
def effects():
    return Effects()


@pytest.fixture
def order(deploy, effects):
    def start(charge=first_attempt_raises, reconciler=None, wait="0s"):
        reconcilers = {"charge": reconciler} if reconciler else None
        stack = deploy(CHARGE_THEN_SHIP, reconcilers, charge=effects.then(charge), ship=effects, sorry=effects)
        finish(stack, wait=wait)
        return stack

    return start


@pytest.mark.parametrize(
    ("outcome", "given", "fired", "result"),
    [
        ("done", {"output": "ch_1"}, ["charge", "ship"], "ch_1"),
        ("retry", {}, ["charge", "charge", "ship"], "second"),
        ("failed", {"error": "declined"}, ["charge", "sorry"], None),
    ],
)
def test_resolve_ends_a_halt_and_records_who_decided(order, effects, outcome, given, fired, result):
    stack = order()
    stack.client.resolve("x", "charge", outcome, by="night-shift", evidence={"statement": 12}, **given)
    state = stack.client.wait("x")
    assert (state.status, effects.keys, state.results.get("charge")) == ("completed", fired, result)
    (verdict,) = state.verdicts
    assert (verdict.outcome, verdict.by, verdict.evidence) == (outcome, "night-shift", {"statement": 12})
    assert not verdict.reconciled


def test_the_first_outcome_stands(order, effects):
    stack = order()
    stack.client.resolve("x", "charge", "done", output=1)
    stack.client.resolve("x", "charge", "done", output=1)
    for outcome, given in [("retry", {}), ("failed", {}), ("done", {"output": 2})]:
        with pytest.raises(Conflict, match="first outcome stands"):
            stack.client.resolve("x", "charge", outcome, **given)
    assert stack.client.wait("x").results["charge"] == 1


def test_a_repeated_retry_with_its_attempt_does_not_end_the_next_halt(order, effects):
    stack = order(charge=raises(TimeoutError()))
    for _ in range(2):
        stack.client.resolve("x", "charge", "retry", attempt=1)
        stack.settle()
    assert (effects.keys, stack.client.get("x").halts[0].attempt) == (["charge", "charge"], 2)


def test_a_repeated_verdict_with_its_generation_does_not_end_the_halt_of_the_next_visit(deploy, effects):
    stack = deploy(flow(task("a", next="a")), a=effects.then(raises(TimeoutError())))
    (halt,) = finish(stack).halts
    for _ in range(2):
        stack.client.resolve("x", "a", "done", generation=halt.generation, attempt=halt.attempt)
        stack.settle()
    assert (len(effects), len(stack.client.get("x").verdicts)) == (2, 1)


def test_a_mistaken_resolve_changes_nothing(order):
    stack = order()
    with pytest.raises(NotFound, match="halted: charge"):
        stack.client.resolve("x", "chrage", "done")
    with pytest.raises(Invalid, match="nowhere"):
        stack.client.resolve("x", "charge", "done", writes={"nowhere": 1})
    with pytest.raises(NotFound, match="task itself"):
        stack.client.resolve("x", "charge", "done", step="pay")
    assert stack.client.get("x").status == "halted"


@pytest.mark.parametrize(("late", "contradicts"), [("ours", False), ("other", True), (Fail("declined"), True)])
def test_a_late_result_is_kept_but_never_overrides_a_verdict(deploy, late, contradicts):
    refused = []

    def meanwhile(job):
        stack.settle()
        for outcome in ("retry", "failed"):
            with pytest.raises(Rejected, match="may still be running") as refusal:
                stack.client.resolve("x", "a", outcome)
            refused.append(refusal)
        stack.client.resolve("x", "a", "done", output="ours")
        if isinstance(late, Exception):
            raise late
        return late

    stack = deploy(flow(task("a", timeout="100ms")), a=overrunning(lambda: stack, meanwhile))
    finish(stack)
    state = stack.client.get("x")
    assert (state.output, len(refused)) == ("ours", 2)
    assert [event["contradicts"] for event in events(stack, "x", "late_result")] == [contradicts]
    assert stack.metrics["Contradictions"] == contradicts


def test_a_reconciler_waits_for_the_provider_and_backs_off_until_it_can_tell(order, effects):
    asked = []

    def reconciler(job):
        asked.append(stack.now() - began)
        if len(asked) == 2:
            raise ConnectionError
        return Result("found") if len(asked) == 4 else None

    stack = order(reconciler=reconciler)
    began = stack.now()
    stack.advance("1d")
    state = stack.client.get("x")
    assert asked == [60_000, 180_000, 420_000, 900_000]
    assert (state.status, state.results["charge"], effects.keys) == ("completed", "found", ["charge", "ship"])
    assert state.verdicts[0].reconciled


@pytest.mark.parametrize(
    ("reconciler", "fired"),
    [
        (raises(Retry("no such charge")), ["charge", "charge", "ship"]),
        (lambda job: Retry(), ["charge", "charge", "ship"]),
        (raises(Fail("declined")), ["charge", "sorry"]),
    ],
)
def test_a_reconciler_may_say_retry_or_failed(order, effects, reconciler, fired):
    assert order(reconciler=reconciler, wait="2m").client.get("x").status == "completed"
    assert effects.keys == fired


def test_a_reconciler_has_the_tasks_idempotency_key(order):
    keys = []

    def charge(job):
        keys.append(job.idempotency_key)
        raise Crash

    stack = order(charge, lambda job: job.idempotency_key, wait="10m")
    assert [stack.client.get("x").results["charge"]] == keys


def test_a_reconciler_cannot_rerun_an_effect_that_is_known_to_have_run(order, effects):
    stack = order(lambda job: float("nan"), raises(Retry()), wait="1h")
    assert (stack.client.get("x").status, effects.keys) == ("halted", ["charge"])


def test_a_halt_holds_only_its_own_item_and_one_resolve_ends_all_of_a_maps(deploy, effects):
    def each(job):
        return first_attempt_raises(job) if job.item % 2 else job.item

    stack = deploy(flow(node("m", "map", over="[0, 1, 2, 3, 5]", kind="each")), each=effects.then(each))
    state = finish(stack)
    assert ([halt.key for halt in state.halts], state.group.succeeded) == (["m#1", "m#3", "m#4"], 2)
    stack.client.resolve("x", "m#4", "done", output="by hand")
    stack.client.resolve("x", "m", "retry")
    assert stack.client.wait("x").output == [0, "second", 2, "second", "by hand"]


def agent(deploy, body, step_reconciler=None):
    app = App(flows=chain(task("agent", safety="idempotent"), task("after", safety="read_only")))
    app.task("agent")(body)
    app.task("after")(lambda job: job.results["agent"])
    if step_reconciler:
        app.reconcile("agent", step="pay-*")(step_reconciler)
    return deploy(app)


def test_a_step_is_remembered_across_retries_and_resumes(deploy, effects):
    def body(job):
        paid = job.step("pay", lambda: effects(job))
        if not job.resumed and job.attempt == 1:
            raise KeyError
        if not job.resumed:
            raise Interrupt("go on?")
        return [paid, job.resume]

    stack = agent(deploy, body)
    assert finish(stack, wait="1m").status == "waiting"
    stack.client.resume("x", "agent", "yes")
    assert (stack.client.wait("x").output, effects.keys) == ([{"key": "agent"}, "yes"], ["agent"])


def test_each_visit_has_its_own_steps(deploy, effects):
    stack = deploy(
        flow(task("a", safety="idempotent", next="a"), max_steps=3), a=lambda job: job.step("pay", lambda: effects(job))
    )
    finish(stack)
    assert len(effects) == 3


def test_one_step_name_twice_is_an_error(deploy, effects):
    stack = agent(deploy, lambda job: [job.step("pay", lambda: effects(job)) for _ in range(2)])
    assert "already taken" in finish(stack, wait="1m").error
    assert len(effects) == 1


@pytest.mark.parametrize("fault", [TimeoutError(), Crash()])
@pytest.mark.parametrize(
    ("outcome", "given", "fired", "status", "output"),
    [
        ("done", {"output": "receipt"}, 1, "completed", "receipt"),
        ("retry", {}, 2, "completed", "again"),
        ("failed", {"error": "declined"}, 1, "failed", None),
    ],
)
def test_an_open_step_halts_whatever_the_task_catches(deploy, effects, fault, outcome, given, fired, status, output):
    def body(job):
        def pay():
            effects(job)
            if len(effects) == 1:
                raise fault
            return "again"

        with contextlib.suppress(TimeoutError):
            return job.step("pay", pay)

    stack = agent(deploy, body)
    state = finish(stack, wait="1d")
    assert (state.status, state.halts[0].step, len(effects)) == ("halted", "pay", 1)
    stack.client.resolve("x", "agent", outcome, step="pay", **given)
    state = stack.client.wait("x")
    assert (state.status, state.output, len(effects)) == (status, output, fired)


def test_a_steps_reconciler_answers_for_the_step(deploy, effects):
    pay = effects.then(raises(Crash()))
    stack = agent(deploy, lambda job: [job.step("pay-7", lambda: pay(job))], lambda job: f"found {job.halted_step}")
    assert (finish(stack, wait="10m").output, len(effects)) == (["found pay-7"], 1)


def test_a_steps_retry_does_not_rerun_the_side_effect_around_it(deploy, effects):
    stack = deploy(flow(task("a")), a=effects.then(lambda job: job.step("mail", lambda: raises(Retry())(job))))
    assert (finish(stack, wait="1h").status, len(effects)) == ("halted", 1)


def test_a_steps_verdict_does_not_rerun_the_side_effect_around_it(deploy, effects):
    stack = deploy(flow(task("a")), a=effects.then(lambda job: job.step("pay", lambda: raises(TimeoutError())(job))))
    finish(stack)
    stack.client.resolve("x", "a", "done", step="pay")
    stack.advance("1h")
    assert ([halt.step for halt in stack.client.get("x").halts], len(effects)) == ([None], 1)
    stack.client.resolve("x", "a", "done")
    assert (stack.client.get("x").status, len(effects)) == ("completed", 1)


def test_a_step_that_a_verdict_confirms_counts_as_fired(deploy):
    stack = agent(deploy, lambda job: job.step("pay", lambda: raises(TimeoutError())(job)))
    finish(stack)
    stack.client.cancel("x")
    stack.client.resolve("x", "agent", "done", step="pay")
    assert stack.client.get("x").uncompensated == {"agent": 1}
    with pytest.raises(Rejected, match="agent/pay"):
        stack.client.fork("x", 1)


def test_an_effect_that_is_known_to_have_run_counts_as_fired_whatever_the_verdict(deploy):
    stack = deploy(flow(task("a")), a=lambda job: float("nan"))
    finish(stack)
    stack.client.resolve("x", "a", "failed")
    assert stack.client.get("x").uncompensated == {"a": 1}
    with pytest.raises(Rejected, match="a/attempt 1"):
        stack.client.rerun("x")
