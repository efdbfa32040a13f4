from contextlib import ExitStack, contextmanager

import pytest

from onceflow.testing import local
from tests.behaviour.audit import audit
from tests.behaviour.support import app_of


@contextmanager
def audited(app, **options):
    with local(app, **options) as stack:
        yield stack
        audit(stack)


@pytest.fixture
def deploy():
    """Starts a stack for these flows and task functions. When the test ends, every execution in it is audited."""
    with ExitStack() as exits:

        def start(flows, reconcilers=None, options=None, audit=True, **functions):
            app = flows if hasattr(flows, "tasks") else app_of(flows, reconcilers, **functions)
            return exits.enter_context((audited if audit else local)(app, **(options or {})))

        yield start
