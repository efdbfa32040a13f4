"""Flows with a routed kind, and the published schemas."""

import json
from functools import cache

import jsonschema_rs

from onceflow import App
from tests.protocol.published import DOCS


def routed_app(**fields):
    """The flow `f`, whose one node `work` has the kind `remote`."""
    node = {"id": "work", "type": "task", "kind": "remote", "timeout": "30s", **fields}
    return App(flows={"name": "f", "nodes": [node]})


@cache
def _validator(name):
    return jsonschema_rs.validator_for(json.loads((DOCS / "schemas" / f"{name}.json").read_text()))


def fits(name, document):
    return _validator(name).is_valid(document)
