"""The pytest fixture `onceflow_stack`. It needs a fixture `onceflow_app` that returns your `App`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from onceflow.app import App
    from onceflow.testing.stack import Stack


@pytest.fixture
def onceflow_options() -> dict[str, Any]:
    """Override this to pass options to `local`."""
    return {}


@pytest.fixture
def onceflow_stack(onceflow_app: "App", onceflow_options: dict[str, Any]) -> Iterator["Stack"]:
    """A fresh local stack that runs `onceflow_app`."""
    from onceflow.testing.stack import local

    with local(onceflow_app, **onceflow_options) as running:
        yield running
