import pytest

from onceflow import App


@pytest.fixture
def onceflow_app():
    app = App({"name": "hello", "nodes": [{"id": "greet", "type": "task", "kind": "greet"}]})
    app.task("greet")(lambda job: "hello")
    return app


@pytest.fixture(params=[False, True])
def onceflow_options(request):
    return {"parameters": {"WorkerTimeout": 120}, "real_time": request.param}


def test_the_fixture_runs_the_app_with_the_options(onceflow_stack):
    client = onceflow_stack.client
    assert client.wait(client.start("hello", {})).output == "hello"
    assert onceflow_stack.settings.worker_timeout == 120
