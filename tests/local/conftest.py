import socket

import pytest

from onceflow import App
from onceflow.bundle import template_path
from onceflow.testing import iam, local
from tests.local.support import EVENTS, HANDLER_SOURCE, HANDLERS


@pytest.fixture(autouse=True)
def grants_do_not_count():
    """What a stand-in handler calls is no proof that the real one needs the permission."""
    before = set(iam.USED)
    yield
    iam.USED.intersection_update(before)


@pytest.fixture
def bundle(tmp_path):
    """Writes the template, with one text replaced, beside stand-in handlers."""
    HANDLERS.clear()
    EVENTS.clear()
    for name in ("commands", "worker", "timers", "deadletters", "intake", "register", "api"):
        (tmp_path / "functions" / name).mkdir(parents=True)
        (tmp_path / "functions" / name / "handler.py").write_text(HANDLER_SOURCE)

    def write(old="", new=""):
        text = template_path().read_text()
        assert old in text
        (tmp_path / "template.yaml").write_text(text.replace(old, new))
        return tmp_path / "template.yaml"

    return write


@pytest.fixture
def stack(bundle):
    with local(App(), template=bundle(), start="2027-01-02T10:00:00Z") as running:
        yield running


@pytest.fixture
def own_endpoint():
    """Stands for a real endpoint: a port that this test holds, and on which nothing answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
