"""Calls and replies as they are on the wire."""

import base64
import json
from datetime import datetime
from typing import Any
from xml.sax.saxutils import escape

import orjson

from onceflow.testing.calls import Reply

JSON_SERVICES = ("dynamodb", "sqs")

_XML_ERRORS = {"s3": "{}", "cloudformation": "<ErrorResponse>{}</ErrorResponse>"}


def _decode_blobs(value: dict[str, Any]) -> dict[str, Any]:
    for name in ("B", "BinaryValue"):
        if isinstance(value.get(name), str):
            value[name] = base64.b64decode(value[name])
    if isinstance(value.get("BS"), list):
        value["BS"] = [base64.b64decode(each) for each in value["BS"]]
    return value


def decode_json(body: bytes | str) -> dict[str, Any]:
    """A DynamoDB or SQS body, with its binary values as bytes."""
    decoded: dict[str, Any] = json.loads(body, object_hook=_decode_blobs)
    return decoded


def _encode_other(value: bytes | datetime) -> str | float:
    return value.timestamp() if isinstance(value, datetime) else base64.b64encode(value).decode()


def encode_json(data: Any) -> bytes:
    return orjson.dumps(data, default=_encode_other, option=orjson.OPT_PASSTHROUGH_DATETIME)


def xml_element(name: str, *children: str, **texts: str) -> str:
    inner = "".join(children) + "".join(f"<{tag}>{escape(text)}</{tag}>" for tag, text in texts.items())
    return f"<{name}>{inner}</{name}>"


def encode_reply(service: str, reply: Reply) -> tuple[dict[str, str], bytes]:
    if reply.raw is not None:
        return reply.headers, reply.raw
    headers = {"Content-Type": "application/x-amz-json-1.0"}
    if reply.error_code is None:
        return headers, encode_json(reply.data)
    if service in _XML_ERRORS:
        error = xml_element("Error", Code=reply.error_code, Message=reply.data["message"])
        return {"Content-Type": "application/xml"}, _XML_ERRORS[service].format(error).encode()
    return {**headers, "x-amzn-ErrorType": reply.error_code}, encode_json({"__type": reply.error_code, **reply.data})
