"""The measurements. Each runs in a process of its own, so that no engine pays for another's imports or garbage."""

import os
import pickle
import subprocess
import sys
import traceback
from importlib import import_module
from itertools import count, pairwise
from statistics import median

from onceflow.testing import Crash
from tests.bench.backend import fake_aws
from tests.bench.engines import ENGINES, OURS
from tests.bench.prices import CALL_SECONDS, dollars_a_million
from tests.bench.work import Work, noise

REPEATS = 5
PATIENCE_SECONDS = 600


def isolated(probe, *arguments):
    call = pickle.dumps((probe.__module__, probe.__name__, arguments))
    command = [sys.executable, "-m", __name__]
    child = subprocess.run(command, input=call, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_SECONDS)
    return pickle.loads(child.stdout)


class Task:
    """Counts its calls, so that an engine which gives up early is not taken for a cheap one."""

    def __init__(self, size):
        self._size = size
        self._numbers = count(1)
        self.calls = 0

    def __call__(self, messages=()):
        self.calls = next(self._numbers)
        return noise(self._size)


def whole_run(engine, work, timed):
    """With `timed`, calls take their 5 ms, and the figures are those of the quickest of a few warm runs."""
    task, results = Task(work.size), []
    with fake_aws() as backend:
        run = ENGINES[engine].prepare(work, task, backend)
        backend.latency = CALL_SECONDS if timed else 0
        for _ in range(3 if timed and work.shape in ("chain", "map") else 1):
            before = task.calls
            with backend.measuring() as spent:
                run()
            assert task.calls - before == (1 if work.shape == "resume" else work.steps * work.runs), engine
            results.append(spent)
    best = min(results, key=lambda spent: spent.seconds)
    on_dynamodb = [call for call in best.calls if call.service == "dynamodb"]
    return {
        "calls": len(best.calls),
        "write_units": sum(call.write_units for call in on_dynamodb) if on_dynamodb else None,
        "read_units": sum(call.read_units for call in on_dynamodb) if on_dynamodb else None,
        "dollars": dollars_a_million(best.calls, best.cpu_seconds),
        "ms": 1000 * best.seconds if timed else None,
        "cpu_ms": 1000 * best.cpu_seconds,
    }


def step_ms(engine, work, without_io):
    """From the start of the first task to the start of the last, for each step: with 5 ms calls, or CPU time alone."""
    marks, numbers = [], count()

    def task(messages=()):
        number = next(numbers) % work.steps
        if number in (0, work.steps - 1):
            backend.is_absent = without_io and number == 0
            marks.append(backend.cpu() if without_io else backend.now())
        return noise(work.size)

    with fake_aws() as backend, backend.may_be_absent():
        backend.latency = 0 if without_io else CALL_SECONDS
        run = ENGINES[engine].prepare(work, task, backend)
        for _ in range(REPEATS * (4 if without_io else 1)):
            run()
    return 1000 * min(last - first for first, last in zip(marks[::2], marks[1::2], strict=True)) / (work.steps - 1)


def long_loop(steps):
    """The CPU time of a step at the start of a long loop and at its end, in ms."""
    marks, window = [], min(steps // 10, 1000)

    def task():
        marks.append(backend.cpu())
        backend.is_absent = len(marks) < steps
        return noise(100)

    with fake_aws() as backend, backend.may_be_absent():
        ENGINES[OURS].prepare(Work("loop", steps), task, backend)()
    gaps = [1000 * (after - before) for before, after in pairwise(marks)]
    return median(gaps[:window]), median(gaps[-window:])


def charges(engine):
    """Kills the engine after a charge and before its record, then lets it recover as it would on Lambda."""
    charged = []

    def charge(messages=()):
        charged.append(True)
        if len(charged) == 1:
            backend.engine_is_dead = True
            raise Crash
        return "receipt"

    with fake_aws() as backend:
        ENGINES[engine].prepare(Work("chain", 1), charge, backend)()
    return len(charged)


if __name__ == "__main__":
    # The durable SDK's runner leaves threads behind, which would keep the process alive.
    try:
        module, name, arguments = pickle.load(sys.stdin.buffer)
        out, sys.stdout = sys.stdout.buffer, sys.stderr
        out.write(pickle.dumps(getattr(import_module(module), name)(*arguments)))
        out.flush()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
