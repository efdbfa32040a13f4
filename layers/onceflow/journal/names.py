"""The names of a run's records, and which of them a step may take."""

import re
from urllib.parse import unquote

from onceflow.errors import ConfigError

RUN_START = "run:start"
RUN_COMPLETE = "run:complete"
ATTEMPT = "attempt:"
LATE = "late:"

_ENGINE_PREFIXES = ("log:", "job:", "stop:", "parked:", "refused:", "progress:")
RESERVED_PREFIXES = ("run:", "node:", ATTEMPT, LATE, *_ENGINE_PREFIXES)

MAX_NAME_BYTES = 1024  # DynamoDB's limit for a sort key

_NODE_KEY = re.compile(r"node:(iter:(0|[1-9][0-9]*):)?[^:]+")


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name or not name.isprintable():
        raise ConfigError(f"a name must be a string of one or more printable characters, not {name!r:.80}")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ConfigError(f"the name {name!r:.80}... is longer than {MAX_NAME_BYTES} bytes")


def check_step_name(name: str) -> None:
    check_name(name)
    if name.startswith(RESERVED_PREFIXES):
        raise ConfigError(f"step name {name!r} is reserved: it must not start with {', '.join(RESERVED_PREFIXES)}")


def check_node_key(key: str) -> None:
    check_name(key)
    if not _NODE_KEY.fullmatch(key):
        raise ConfigError(f"a node's key is 'node:<name>' or 'node:iter:<n>:<name>', not {key!r}")


def scope_start(scope: str, *, exact: bool) -> str:
    """How the names begin for the steps of `scope` or, if not `exact`, of each scope that starts with it."""
    return ATTEMPT + _escape(scope) + ("|" if exact else "")


def slot_name(scope: str, name: str, slot: int) -> str:
    return f"{scope_start(scope, exact=True)}{_escape(name)}|{slot:08}"


def split_slot_name(record_name: str) -> tuple[str, str, int]:
    scope, name, slot = record_name.removeprefix(ATTEMPT).split("|")
    return unquote(scope), unquote(name), int(slot)


def _escape(part: str) -> str:
    return part.replace("%", "%25").replace("|", "%7C")
