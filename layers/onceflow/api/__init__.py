"""The HTTP API: the client's operations, behind API Gateway's payload format 2.0."""

from onceflow.api.gateway import handle

__all__ = ["handle"]
