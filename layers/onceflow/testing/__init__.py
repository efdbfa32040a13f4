"""Run and test flows with no AWS account: the real handlers on moto, with a virtual clock."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onceflow.testing.calls import Call, Reply
    from onceflow.testing.invocation import Crash
    from onceflow.testing.poller import Livelock
    from onceflow.testing.records import with_claim, with_raw, with_salt
    from onceflow.testing.stack import AccessDenied, Stack, local

__all__ = [
    "AccessDenied",
    "Call",
    "Crash",
    "Livelock",
    "Reply",
    "Stack",
    "local",
    "with_claim",
    "with_raw",
    "with_salt",
]

# Loaded on first use: pytest imports this package in every run, for its fixture, and moto is slow to import.
_HOMES = {
    "calls": ("Call", "Reply"),
    "invocation": ("Crash",),
    "poller": ("Livelock",),
    "records": ("with_claim", "with_raw", "with_salt"),
    "stack": ("AccessDenied", "Stack", "local"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
