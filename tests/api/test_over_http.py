"""Over real HTTP on loopback, through the api function."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis.specs.openapi import checks

from onceflow.api.openapi import ROUTES
from onceflow.dashboard.server import serve
from onceflow.testing import local
from tests.api.support import order_example
from tests.protocol.published import DOCS

CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@contextmanager
def shop(example=None):
    with (
        local((example or order_example()).app) as stack,
        serve(lambda event: stack.invoke("api", event), title="test") as server,
        requests.Session() as http,
    ):
        http.trust_env = False  # no proxy
        yield stack, server.url, http


def test_an_order_is_approved_charged_once_and_shipped():
    example = order_example()
    with shop(example) as (stack, url, http):
        order = {"flow": "order", "input": {"sku": "B2"}}
        starts = [http.post(f"{url}/executions", json=order, headers={"Idempotency-Key": "cart-9"}) for _ in range(2)]
        (exec_id,) = {response.json()["exec_id"] for response in starts}
        stack.settle()
        waiting = http.get(f"{url}/executions", params={"status": "waiting", "attribute": "sku=B2"}).json()
        assert [item["exec_id"] for item in waiting["items"]] == [exec_id]

        approval = {"name": "approval", "payload": {"ok": True}}
        assert http.post(f"{url}/executions/{exec_id}/signal", json=approval).status_code == 200
        stack.settle()
        state = http.get(f"{url}/executions/{exec_id}", params={"wait": 5}).json()
        assert (state["status"], state["output"]) == ("completed", {"log": ["priced", "charged", "shipped"]})
        assert [charge["cents"] for charge in example.bank.charges] == [129_900]

        too_late = http.post(f"{url}/executions/{exec_id}/cancel")
        assert (too_late.status_code, too_late.headers["Content-Type"]) == (409, "application/problem+json")


def test_requests_on_several_threads_each_get_their_own_answer():
    with shop() as (_, url, http), ThreadPoolExecutor(8) as pool:
        details = pool.map(lambda n: http.get(f"{url}/flows/flow{n}").json()["detail"], range(64))
        assert [detail.split("'")[1] for detail in details] == [f"flow{n}" for n in range(64)]


@pytest.fixture(scope="module")
def stocked():
    """A stack with an execution in each of several statuses and a dead letter, and its served document."""
    with shop() as (stack, url, http):
        for sku in ("A1", "B2", "SOLD-OUT"):
            stack.client.start("order", {"sku": sku}, id=sku)
        stack.client.signal("missing", "go", reply=False)
        stack.settle()
        document = http.get(f"{url}/openapi.json").json()
        assert document == json.loads((DOCS / "openapi.json").read_text())
        schema = schemathesis.openapi.from_dict(document)
        schema.validate()
        yield stack, url, http, schema


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.key)
def test_each_route_answers_as_the_openapi_document_says(stocked, route):
    stack, url, http, schema = stocked
    operation = schema[route.path][route.method]
    known = {"executions": ["A1", "B2", "SOLD-OUT"], "flows": ["order"]}.get(route.path.split("/")[1])
    known = known or [letter.id for letter in stack.client.dead_letters()]
    names = [parameter.name for parameter in operation.path_parameters]

    def check(case):
        case.call_and_validate(base_url=url, session=http, checks=CHECKS)

    for id in known if names else ():
        check(operation.Case(path_parameters={names[0]: id}))

    for mode in schemathesis.GenerationMode:
        if mode.is_negative and not (names or route.hints.keys() & {"query", "body"}):
            continue

        @settings(
            max_examples=5,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode), strategies.sampled_from([None, *known]))
        def generated(case, id):
            if names and id:
                case.path_parameters = {names[0]: id}
            if isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0.05  # a long poll waits in real time
            check(case)

        generated()
