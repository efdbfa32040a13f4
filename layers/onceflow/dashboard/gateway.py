"""Plays API Gateway's part: an HTTP request becomes an event of payload format 2.0, and its result a reply."""

import base64
import uuid
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qsl

from onceflow.dashboard.replies import Reply

Api = Callable[[dict[str, Any]], dict[str, Any]]


def call(
    api: Api, identity: str, method: str, target: str, headers: Iterable[tuple[str, str]] = (), body: bytes = b""
) -> Reply:
    path, _, query = target.partition("?")
    event: dict[str, Any] = {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": path,
        "rawQueryString": query,
        "headers": _joined((name.lower(), value) for name, value in headers),
        "requestContext": {
            "authorizer": {"iam": {"userArn": identity}},
            "http": {"method": method, "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"},
            "requestId": uuid.uuid4().hex,
            "routeKey": "$default",
            "stage": "$default",
        },
        "isBase64Encoded": bool(body),
    }
    if query:
        event["queryStringParameters"] = _joined(parse_qsl(query, keep_blank_values=True))
    if body:
        event["body"] = base64.b64encode(body).decode()
    result = api(event)
    text = result.get("body") or ""
    content = base64.b64decode(text) if result.get("isBase64Encoded") else text.encode()
    return Reply(int(result["statusCode"]), result.get("headers") or {}, content)


def _joined(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """API Gateway joins the values of a repeated name with commas."""
    joined: dict[str, str] = {}
    for name, value in pairs:
        joined[name] = f"{joined[name]},{value}" if name in joined else value
    return joined
