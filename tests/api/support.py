"""Requests to the api function, as API Gateway hands them over."""

import json
from dataclasses import dataclass
from importlib import import_module
from typing import Any

OPERATOR = "arn:aws:sts::123456789012:assumed-role/operator/night-shift"


def order_example():
    """The bundled app, with a bank that has charged nothing yet."""
    example = import_module("functions.worker.app")
    example.bank = example.PretendBank()
    return example


def event(method, target, body=None, headers=None, **overrides):
    path, _, query = target.partition("?")
    context = {"authorizer": {"iam": {"userArn": OPERATOR}}, "http": {"method": method, "path": path}}
    return {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": path,
        "rawQueryString": query,
        "headers": headers or {},
        "requestContext": {**context, "requestId": "request-1", "stage": "$default"},
        "isBase64Encoded": False,
        **({} if body is None else {"body": body if isinstance(body, str) else json.dumps(body)}),
        **overrides,
    }


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    json: Any

    def problem(self):
        assert self.headers["Content-Type"] == "application/problem+json", self.json
        assert self.json["status"] == self.status
        return self.status, self.json["code"]


class Api:
    def __init__(self, stack):
        self.stack = stack

    def call(self, *request, **overrides):
        result = self.stack.invoke("api", event(*request, **overrides))
        assert len(json.dumps(result)) <= 6 * 1024**2, "Lambda could not return this"
        return Response(result["statusCode"], result["headers"], json.loads(result["body"]))

    def get(self, target):
        return self._ok(self.call("GET", target))

    def post(self, target, body=None, key=None):
        return self._ok(self.call("POST", target, body, {"idempotency-key": key} if key else {}))

    @staticmethod
    def _ok(response):
        assert (response.status, response.headers["Content-Type"]) == (200, "application/json"), response.json
        return response.json

    def run(self, flow, input=None, id="x"):
        self.post("/executions", {"flow": flow, "input": input, "id": id})
        self.stack.settle()
        return id
