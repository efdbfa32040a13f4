"""Reads YAML, and so JSON, into plain values, remembering the line of each."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from onceflow import values
from onceflow.errors import InvalidValue
from onceflow.flow.problems import FlowError, Location, Problem, quote, show_location

FLOW_SUFFIXES = (".yaml", ".yml", ".json")
MAX_FLOW_BYTES = 1024 * 1024
MAX_VALUES = 100_000
MAX_PROBLEMS = 100

# YAML 1.2's core schema, except that a number with a leading zero stays text, as a date does.
_WORDS: dict[str, bool | None] = dict.fromkeys(("", "~", "null", "Null", "NULL"))
_WORDS |= dict.fromkeys(("true", "True", "TRUE"), True) | dict.fromkeys(("false", "False", "FALSE"), False)
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?(\.(inf|Inf|INF|nan|NaN|NAN)|NaN|Infinity)")
_TEXT_TAG = "tag:yaml.org,2002:str"


class Report:
    """The problems of one document, so that all are told at once."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[Location, int] = {}
        self.problems: list[Problem] = []

    def add(self, at: Location, message: str) -> None:
        # What an alias brings in has no line of its own, so it takes the alias's.
        line = next((self.lines[at[:n]] for n in range(len(at), -1, -1) if at[:n] in self.lines), None)
        self.problems.append(Problem(self.file, line, f"{show_location(at)}: {message}" if at else message))
        if len(self.problems) >= MAX_PROBLEMS:
            self.stop(line, f"stopped after {MAX_PROBLEMS} problems")

    def stop(self, line: int | None, message: str) -> NoReturn:
        raise FlowError([*self.sorted(), Problem(self.file, line, message)]) from None

    def stop_too_large(self, line: int | None = None) -> NoReturn:
        self.stop(
            line,
            f"the flow is past the limit of {MAX_FLOW_BYTES // 1024**2} MB or {MAX_VALUES:,} values, counting what "
            "aliases repeat; pass data as input, or split the flow into subflows",
        )

    def sorted(self) -> list[Problem]:
        return sorted(dict.fromkeys(self.problems), key=lambda problem: problem.line or 0)


def load(text: str, report: Report) -> Any:
    from ruamel.yaml import YAML

    if len(text) > MAX_FLOW_BYTES:
        report.stop_too_large()
    text = text.removeprefix("\ufeff")
    return _Loader(text, YAML(typ="safe", pure=True).parse(text), report).document()


class _Anchored(NamedTuple):
    value: Any
    values: int


class _Loader:
    """Builds from the parser's events, which lets it stop at a limit before the library has built anything."""

    def __init__(self, text: str, events: Iterator[Any], report: Report) -> None:
        self.text = text
        self.events = events
        self.report = report
        self.anchors: dict[str, _Anchored] = {}
        self.values = 0

    def document(self) -> Any:
        document = None
        while not _is(event := self._next(), "StreamEnd"):
            if _is(event, "DocumentStart"):
                root = self._next()
                if _is(root, "Scalar") and not root.value:
                    continue
                if document is not None:
                    self.report.stop(_line(event), "a second document starts here; give each flow a file of its own")
                self.report.lines[()] = _line(root)
                document = self._value(root, ())
        return document

    def _next(self) -> Any:
        try:
            return next(self.events)
        except Exception as error:  # the parser also lets out ValueError and AssertionError, as for "\U99999999"
            self.report.stop(*_explain(error, self.text))

    def _value(self, event: Any, at: Location) -> Any:
        before = self.values
        if _is(event, "Alias"):
            if event.anchor not in self.anchors:
                fix = "define it first, and quote text that starts with *"
                self.report.stop(_line(event), f"the alias {quote('*' + event.anchor)} names no finished anchor; {fix}")
            self._count(event, self.anchors[event.anchor].values)
            return self.anchors[event.anchor].value
        self._count(event, 1)
        if len(at) >= values.MAX_DEPTH:
            self.report.stop(_line(event), f"the flow is nested more than {values.MAX_DEPTH} deep")
        if event.tag not in (None, _TEXT_TAG):
            self.report.add(at, "YAML reads ! as a tag, and flows have none; write `not` to negate, or quote the text")
        value: Any
        if _is(event, "Scalar"):
            value = self._scalar(event, at)
        else:
            value = self._list(at) if _is(event, "SequenceStart") else self._mapping(at)
        if event.anchor:
            self.anchors[event.anchor] = _Anchored(value, self.values - before)
        return value

    def _count(self, event: Any, count: int) -> None:
        self.values += count
        if self.values > MAX_VALUES:
            self.report.stop_too_large(_line(event))

    def _scalar(self, event: Any, at: Location) -> Any:
        text: str = event.value
        if event.style or event.tag:
            return self._text(event, at)
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            return self._checked(int(text[:30], 0), at, 0)  # 30 digits are too many already
        if _FLOAT.fullmatch(text):
            return self._checked(float(text), at, 0)
        if _NOT_FINITE.fullmatch(text):
            self.report.add(at, f"{text} is no JSON number; put it in quotes if it is text")
        return text

    def _text(self, event: Any, at: Location) -> str:
        # JSON spells a character past U+FFFF as two escapes, which the YAML parser leaves apart.
        joined = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return str(self._checked(joined, at, "?"))

    def _checked(self, value: Any, at: Location, stand_in: Any) -> Any:
        try:
            return values.normalize(value, "this")
        except InvalidValue as error:
            self.report.add(at, str(error))
            return stand_in

    def _list(self, at: Location) -> list[Any]:
        items: list[Any] = []
        while not _is(event := self._next(), "SequenceEnd"):
            self.report.lines[*at, len(items)] = _line(event)
            items.append(self._value(event, (*at, len(items))))
        return items

    def _mapping(self, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not _is(event := self._next(), "MappingEnd"):
            if not _is(event, "Scalar"):
                fix = "quote a value that starts with { or [, and write an expression without {{ }}"
                self.report.stop(_line(event), f"a key must be plain text; {fix}")
            key = self._text(event, at)
            first_line = self.report.lines.get((*at, key))
            self.report.lines[*at, key] = _line(event)
            if key in own:
                self.report.add((*at, key), f"this key is given twice, first on line {first_line}; remove one")
            value = self._value(self._next(), (*at, key))
            if key != "<<" or event.style:
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    self.report.stop(_line(event), "<< merges mappings only")
                for name, item in source.items():
                    merged.setdefault(name, item)
        return merged | own


def _is(event: Any, kind: str) -> bool:
    return type(event).__name__ == f"{kind}Event"


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _explain(error: Exception, text: str) -> tuple[int | None, str]:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        if (position := getattr(error, "position", None)) is not None:
            return text.count("\n", 0, position) + 1, "there is a control character here; save the file as UTF-8 text"
        return None, f"this is not valid YAML or JSON: {str(error)[:200]}"
    problem = str(getattr(error, "problem", ""))[:200]
    if opened := getattr(error, "context_mark", None):
        problem += f" ({getattr(error, 'context', '')} from line {opened.line + 1})"
    fix = "check the indentation and brackets, and quote a value that has any of : , # [ ] { } or starts with a quote"
    if "\\t" in problem:
        fix = "indent with spaces, not tabs"
    return mark.line + 1, f"this is not valid YAML or JSON: {problem}; {fix}"
