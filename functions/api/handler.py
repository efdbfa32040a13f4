"""Serves the HTTP API. API Gateway has checked the caller's IAM permissions before this runs."""

from typing import Any

from onceflow.api.gateway import handle_http
from onceflow.runtime.context import LambdaContext, Runtime


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return handle_http(Runtime.current(), event)
