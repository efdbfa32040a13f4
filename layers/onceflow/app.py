"""A user's flows, and the functions that their tasks run."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from onceflow.errors import ConfigError
from onceflow.flow.model import Flow
from onceflow.job import Job
from onceflow.probe import PROBE_KIND, probe

TaskFunction = Callable[[Job], Any]
F = TypeVar("F", bound=TaskFunction)
FlowSource = str | os.PathLike[str] | Mapping[str, Any] | Flow
ErrorTypes = type[Exception] | Iterable[type[Exception]]


class Registration(Struct, frozen=True):
    function: TaskFunction
    retry_on: tuple[type[Exception], ...]


def _listed(sources: FlowSource | Iterable[FlowSource]) -> list[FlowSource]:
    return [sources] if isinstance(sources, str | os.PathLike | Mapping | Flow) else list(sources)


def _paths(sources: list[FlowSource], base: Path) -> list[Path]:
    return [base / source for source in sources if isinstance(source, str | os.PathLike)]


def as_flows(sources: FlowSource | Iterable[FlowSource], base: Path) -> dict[str, Flow]:
    from onceflow.flow.reader import build_flow, read_flows  # a worker never needs YAML

    listed = _listed(sources)
    paths = _paths(listed, base)
    built = [build_flow(dict(source)) for source in listed if isinstance(source, Mapping)]
    flows: dict[str, Flow] = {}
    for flow in [*(read_flows(paths) if paths else ()), *built, *(s for s in listed if isinstance(s, Flow))]:
        if flows.setdefault(flow.name, flow) is not flow:
            raise ConfigError(f"two flows are named {flow.name!r}; give each a name of its own")
    return flows


class App:
    """`flows` is a folder, a file, a flow as a dict, or a list of them. Paths are relative to the calling file."""

    def __init__(self, flows: FlowSource | Iterable[FlowSource] = ()) -> None:
        self._sources = _listed(flows)
        self._base = Path(sys._getframe(1).f_globals.get("__file__", "app.py")).resolve().parent
        self.tasks = {PROBE_KIND: Registration(probe, ())}
        self._reconcilers: dict[tuple[str, str | None], TaskFunction] = {}

    @cached_property
    def flows(self) -> dict[str, Flow]:
        return as_flows(self._sources, self._base)

    @property
    def flow_paths(self) -> list[Path]:
        return _paths(self._sources, self._base)

    def task(self, kind: str, *, retry_on: ErrorTypes = ()) -> Callable[[F], F]:
        """An error of a type in `retry_on` means that nothing happened, just as `Retry` does."""
        _check_kind(kind, "task")
        errors = (retry_on,) if isinstance(retry_on, type) else tuple(retry_on)

        def register(function: F) -> F:
            if kind in self.tasks:
                raise ConfigError(f"two functions are registered for the kind {kind!r}")
            self.tasks[kind] = Registration(function, errors)
            return function

        return register

    def reconcile(self, kind: str, *, step: str | None = None) -> Callable[[F], F]:
        """With `step`, a name or a pattern such as `tool-*`, it answers for those inner steps and not for the task."""
        _check_kind(kind, "reconcile")

        def register(function: F) -> F:
            if self._reconcilers.setdefault((kind, step), function) is not function:
                raise ConfigError(f"two reconcilers are registered for the kind {kind!r}")
            return function

        return register

    def reconciler(self, kind: str, step: str | None) -> TaskFunction | None:
        if exact := self._reconcilers.get((kind, step)):
            return exact
        for (its_kind, pattern), function in self._reconcilers.items():
            if its_kind == kind and step and pattern and fnmatchcase(step, pattern):
                return function
        return None


def _check_kind(kind: object, decorator: str) -> None:
    if not isinstance(kind, str) or not kind:
        raise ConfigError(f'give the kind by name, as in @app.{decorator}("charge")')
