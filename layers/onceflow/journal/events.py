"""What identifies a Lambda event: the run that its key names, and the payload that must go with that key."""

from collections.abc import Callable, Mapping
from typing import Any

import jmespath  # type: ignore[import-untyped]
from jmespath.exceptions import JMESPathError  # type: ignore[import-untyped]
from jmespath.functions import Functions, signature  # type: ignore[import-untyped]

from onceflow.errors import ConfigError
from onceflow.ids import check_run_id
from onceflow.values import fingerprint, normalize, parse

Selector = str | Callable[[Any], Any]


class _Functions(Functions):  # type: ignore[misc]
    @signature({"types": ["string", "null"]})  # type: ignore[untyped-decorator]
    def _func_from_json(self, text: str | None) -> Any:
        return None if text is None else parse(text, "the text given to from_json")

    _func_powertools_json = _func_from_json


_OPTIONS = jmespath.Options(custom_functions=_Functions())


def compile_selector(selector: Selector, what: str) -> Callable[[Any], Any]:
    """Returns a function from an event to the selected part, in JSON form."""
    if callable(selector):
        return lambda event: normalize(selector(event), what)
    try:
        expression = jmespath.compile(selector)
    except (JMESPathError, TypeError) as error:
        raise ConfigError(f"{what} must be a function or a JMESPath expression: {error}") from error

    def select(event: Any) -> Any:
        try:
            part = expression.search(event if type(event) is dict else normalize(event, "event"), _OPTIONS)
        except JMESPathError as error:  # its text would quote the event
            raise ConfigError(f"{what} {selector!r} does not fit the event: {type(error).__name__}") from None
        return normalize(part, what)

    return select


def run_id_for(name: str, key: Any) -> str:
    """`<name>:<key>` where that is a valid run id, so that people can find the run; else `<name>@<hash>`."""
    parts = key.values() if isinstance(key, dict) else key if isinstance(key, list) else [key]
    # One missing part is enough to make different requests look the same.
    if not parts or any(part in (None, "", [], {}) for part in parts):
        raise ConfigError(f"the event has no key for {name!r}: the key, or a part of it, is missing or empty")
    if isinstance(key, str):
        try:
            check_run_id(f"{name}:{key}")
        except ConfigError:
            pass
        else:
            return f"{name}:{key}"
    return f"{name}@{fingerprint(key)}"


def sent_content(event: Any) -> Any:
    """The event without what AWS adds anew on each delivery, such as request ids and receipt handles."""
    if not isinstance(event, Mapping):
        return event
    event = getattr(event, "raw_event", event)  # Powertools' event classes
    match event:
        case {"Records": list(records)}:
            return [sent_content(record) for record in records]
        case {"receiptHandle": _, "body": body}:
            return body
        case {"Sns": {"Message": message}}:
            return message
        case {"detail-type": _, "detail": detail}:
            return detail
        case {"requestContext": _} if "httpMethod" in event or "rawPath" in event:
            return [event.get(part) for part in ("path", "rawPath", "queryStringParameters", "body")]
    return event
