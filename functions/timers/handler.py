"""Turns due timers and cron firings into commands."""

from typing import Any

from onceflow.runtime.context import LambdaContext, Runtime
from onceflow.runtime.inlets import handle_timers


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return handle_timers(Runtime.current(), event)
