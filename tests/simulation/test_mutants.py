"""The simulation can fail: with any one of the design's rules broken, it names a promise that no longer holds."""

import pytest

from tests.simulation.mutants import breaking
from tests.simulation.world import Violation, simulate

# The promise that gives way, and a seed that shows it. Any change to the calls moves the seeds, so others follow.
CAUGHT_BY = {
    "claim first": ("at most once", 1),
    "keep the message": ("every wait has a reason", 1),
    "send, then acknowledge": ("every wait has a reason", 0),
    "know your own write": ("every wait has a reason", 35),
    "withdraw by writing": ("nothing starts after a cancel", 19),
    "removal leaves a tombstone": ("the log folds", 0),
}


def violation_of(seed):
    try:
        simulate(seed)
    except Violation as violation:
        return violation
    return None


@pytest.mark.parametrize("rule", CAUGHT_BY)
def test_a_broken_rule_is_caught(rule):
    promise, known_seed = CAUGHT_BY[rule]
    with breaking(rule):
        violations = filter(None, map(violation_of, [known_seed, *range(300)]))
        caught = next((violation for violation in violations if violation.promise == promise), None)
    assert caught, f"no seed breaks '{promise}'"
    assert f"python -m tests.simulation --seed {caught.seed}" in str(caught)
    assert violation_of(caught.seed) is None, "the seed fails with the rule intact too"
