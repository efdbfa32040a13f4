import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Barrier

import pytest

from onceflow.dashboard.guards import MAX_BODY_BYTES
from onceflow.dashboard.server import serve
from onceflow.errors import ConfigError
from onceflow.flow.durations import parse_duration

JSON = {"Content-Type": "application/json"}


def ask(server, method, path, body=None, headers=None):
    connection = HTTPConnection("127.0.0.1", server.port, timeout=20)
    connection.request(method, path, body, headers or {})
    with connection.getresponse() as response:
        response.content = response.read()
    connection.close()
    return response


@pytest.fixture(scope="module")
def recorder():
    events = []

    def api(event):
        events.append(event)
        return {"statusCode": 404, "body": "{}"}

    with serve(api, title="t") as server:
        yield server, events


def test_a_script_needs_no_headers(server, stack):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    body = '{"flow": "echo", "id": "a:b@c", "input": {"tag": "1+1=2, 100% & é"}}'.encode()
    assert ask(server, "POST", "/executions", body, as_curl_sends_it).status == 200
    assert json.loads(ask(server, "GET", "/executions/a%3Ab%40c").content)["input"] == {"tag": "1+1=2, 100% & é"}
    assert ask(server, "POST", "/executions/a:b@c/cancel").status == 200
    stack.settle()
    assert stack.client.get("a:b@c").status == "cancelled"
    document = "name: new\nnodes: [{id: a, type: task, kind: echo}]"
    assert ask(server, "POST", "/flows", document, {"Content-Type": "application/yaml"}).status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({**JSON, "Host": "rebound.example"}, 403),
        ({**JSON, "Host": "localhost.rebound.example"}, 403),
        ({**JSON, "Origin": "https://other.example"}, 403),
        ({**JSON, "Origin": "http://127.0.0.1"}, 403),
        ({**JSON, "Origin": "null"}, 403),
        ({**JSON, "Sec-Fetch-Site": "same-site"}, 403),
        ({**JSON, "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded", "Sec-Fetch-Site": "same-origin"}, 415),
        ({**JSON, "Content-Length": str(MAX_BODY_BYTES + 1)}, 413),
        ({**JSON, "Content-Length": "-1"}, 411),
        ({**JSON, "Transfer-Encoding": "chunked"}, 411),
    ],
)
def test_a_refused_request_never_reaches_the_api(recorder, headers, status):
    server, events = recorder
    events.clear()
    response = ask(server, "POST", "/executions", b"{}", headers)
    assert (response.status, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert response.headers["Connection"] == "close"
    assert not events


def test_a_rebound_name_gets_nothing_and_a_tunnel_works(recorder):
    server, _ = recorder
    assert ask(server, "GET", "/", headers={"Host": f"rebound.example:{server.port}"}).status == 403
    assert ask(server, "GET", "/ui/site", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200


@pytest.mark.parametrize("path", ["/ui/../server.py", "/ui/%2e%2e/server.py", "/ui/..%2fserver.py", "/ui/vendor"])
def test_only_the_pages_own_files_are_served(recorder, path):
    assert ask(recorder[0], "GET", path).status == 404


@pytest.mark.parametrize(("method", "path"), [("GET", "/"), ("GET", "/executions"), ("OPTIONS", "/executions")])
def test_every_answer_carries_the_policy(recorder, method, path):
    headers = ask(recorder[0], method, path).headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert not [name for name in headers if name.lower().startswith("access-control")]


def test_a_token_guards_all_but_the_pages_files():
    events = []
    routes = {("GET", "/dev/clock"): lambda _: {}}
    api = lambda event: events.append(event) or {"statusCode": 200}  # noqa: E731
    with serve(api, title="t", token="s3cret", identity="me", extra_routes=routes) as server:
        assert server.url == f"http://127.0.0.1:{server.port}/#token=s3cret"
        assert b"s3cret" not in ask(server, "GET", "/").content
        for path in ["/executions", "/ui/site", "/ui/flows/order", "/dev/clock"]:
            for headers in [{}, {"X-Onceflow-Token": "wrong é"}]:
                assert ask(server, "GET", path, headers=headers).status == 401
        assert not events
        assert ask(server, "GET", "/executions", headers={"X-Onceflow-Token": "s3cret"}).status == 200
    assert events[0]["requestContext"]["authorizer"]["iam"]["userArn"] == "me"
    assert "s3cret" not in json.dumps(events)


def test_extra_routes_tell_bad_input_from_a_fault():
    routes = {("POST", "/ms"): lambda body: parse_duration(body["by"]), ("GET", "/broken"): lambda _: 1 / 0}
    with serve(dict, title="t", extra_routes=routes) as server:
        assert ask(server, "POST", "/ms", '{"by": "2s"}', JSON).content == b"2000"
        assert ask(server, "POST", "/ms", '{"by": "soon"}', JSON).status == 400
        assert ask(server, "POST", "/ms", "{", JSON).status == 400
        assert ask(server, "GET", "/broken").status == 500


def test_a_long_poll_holds_up_no_other_request():
    both = Barrier(2, timeout=20)
    with serve(lambda _: {"statusCode": 200, "body": str(both.wait())}, title="t") as server:
        answers = ThreadPoolExecutor(2).map(lambda _: ask(server, "GET", "/executions").content, range(2))
        assert sorted(answers) == [b"0", b"1"]


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port}: it is in use"), serve(dict, title="t", port=port):
            pass
