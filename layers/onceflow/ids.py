"""Run ids. They go into keys, paths and URLs, so they are kept to characters that are safe in all three."""

import re

from onceflow.errors import ConfigError

MAX_RUN_ID = 128

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@~-]*")


def check_run_id(id: object, *, child: bool = False) -> None:
    """With `child`, also accepts `~`, which marks the ids that the engine gives to child runs."""
    if not isinstance(id, str):
        raise ConfigError(f"a run id must be a string, not {type(id).__name__}")
    if len(id) > MAX_RUN_ID:
        raise ConfigError(f"a run id may have {MAX_RUN_ID} characters; this one has {len(id)}")
    if not _RUN_ID.fullmatch(id):
        raise ConfigError(f"run id {id!r} must start with a letter or digit, and hold only A-Z a-z 0-9 _ . : @ -")
    if "~" in id and not child:
        raise ConfigError(f"run id {id!r} holds '~', which is reserved for the ids of child runs")
