"""Starts a flow for each plain SQS or EventBridge message."""

from typing import Any

from onceflow.runtime.context import LambdaContext, Runtime
from onceflow.runtime.inlets import handle_intake


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return handle_intake(Runtime.current(), event)
