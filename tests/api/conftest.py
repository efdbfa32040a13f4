import pytest

from onceflow import App, Fail, Interrupt, Result
from onceflow.testing import local
from tests.api.support import Api


def _flow(name, **node):
    return {"name": name, "nodes": [{"id": "work", "type": "task", "kind": name, **node}]}


@pytest.fixture
def fired():
    """The jobs that have run."""
    return []


@pytest.fixture
def api(fired):
    """A flow for each way in which a task can end. `idle` waits for the signal `go`."""
    idle = {"name": "idle", "channels": {"log": {"reducer": "append"}}, "search_attributes": {"tag": "input.tag"}}
    idle["nodes"] = [{"id": "work", "type": "await", "signal": "go"}]
    app = App([idle, _flow("echo"), _flow("doubt"), _flow("decline"), _flow("ask", safety="read_only")])

    def register(kind, then):
        app.task(kind)(lambda job: fired.append(job) or then(job))

    def throw(error):
        raise error

    register("echo", lambda job: Result(output=job.input))
    register("doubt", lambda job: throw(OSError("connection reset")))
    register("decline", lambda job: throw(Fail("no")) if len(fired) == 1 else "yes")
    register("ask", lambda job: job.resume if job.resumed else throw(Interrupt("which?")))
    with local(app) as stack:
        yield Api(stack)
