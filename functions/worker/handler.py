"""Runs the tasks that `app.py` registers."""

from typing import Any

from onceflow.runtime.context import LambdaContext, Runtime
from onceflow.worker.deliveries import handle_jobs

# Imported while Lambda initialises, so that a slow import takes no time from the first task.
app = Runtime.current().app


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return handle_jobs(Runtime.current(), event, context)
