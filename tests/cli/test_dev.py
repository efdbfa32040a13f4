import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from onceflow.cli import devlink
from tests.cli.support import Served, request


def test_skipping_ahead_fires_timers(dev, cli):
    exec_id = cli("start", "order", "--input", '{"sku": "B2"}').out.strip()
    cli("skip", "71h")
    assert cli("get", exec_id, "--json").json["status"] == "waiting"
    assert request(dev.url, "POST", "/dev/advance", '{"by": "2h"}', Content_Type="application/json")[0] == 200
    assert cli("get", exec_id, "--json").json["channels"]["log"] == ["priced", "declined"]
    assert request(dev.url, "POST", "/dev/advance", '{"by": 3}', Content_Type="application/json")[0] == 400


def test_a_registered_schedule_fires_until_a_version_without_it_is_registered(dev, cli, tmp_path):
    def firings_after_two_days(schedule):
        (tmp_path / "f.yaml").write_text(f"name: daily\n{schedule}\nnodes: [{{id: a, type: task, kind: echo}}]")
        cli("register", "f.yaml")
        cli("skip", "2d")
        return len(cli("list", "--flow", "daily", "--json").json["items"])

    fired = firings_after_two_days("schedule: {cron: '@daily'}")
    assert fired >= 1
    assert firings_after_two_days("") == fired


def test_smoke_waits_for_a_schedule_with_long(dev):
    words = [sys.executable, "-m", "onceflow", "smoke", "--long", "--no-halt"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as smoke:
        assert [smoke.stdout.readline().split()[0] for _ in range(5)] == ["ok"] * 5
        request(dev.url, "POST", "/dev/advance", '{"by": "17m"}')
        assert "a schedule fired" in smoke.stdout.read()
    assert smoke.returncode == 0


def test_a_slow_task_holds_up_neither_commands_nor_other_tasks_nor_the_api(dev, cli, tmp_path):
    os.mkfifo(tmp_path / "latch")
    slow = cli("start", "slow", "--input", json.dumps(str(tmp_path / "latch"))).out.strip()
    cli("start", "echo", "--watch")
    cli("signal", slow, "anything")
    status, body = request(dev.url, "GET", f"/executions/{slow}")
    assert (status, json.loads(body)["status"]) == (200, "running")
    (tmp_path / "latch").open("w").close()
    assert cli("wait", slow, "--json").json["output"] == "released"


def test_a_page_in_a_browser_cannot_drive_the_local_aws(dev):
    endpoint = devlink.find(dev.stack).aws_endpoint
    signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=a/20270101/us-east-1/dynamodb/aws4_request"}
    assert request(endpoint, "POST", "/", "{}", Origin="https://example.com")[0] == 403
    assert request(endpoint, "POST", "/", "{}", Host=f"example.com:{urlsplit(endpoint).port}", **signed)[0] == 403
    preflight = request(endpoint, "OPTIONS", "/", Origin="https://example.com", Access_Control_Request_Method="POST")
    assert preflight[0] >= 400


def test_the_users_aws_settings_play_no_part(dev, cli, monkeypatch):
    elsewhere = dev.url  # it answers, but not as AWS or a proxy would
    settings = {"AWS_PROFILE": "absent", "AWS_USE_FIPS_ENDPOINT": "true", "no_proxy": "", "NO_PROXY": ""}
    for name, value in {**settings, "AWS_ENDPOINT_URL_DYNAMODB": elsewhere, "http_proxy": elsewhere}.items():
        monkeypatch.setenv(name, value)
    assert "order" in cli("flows").out


def test_a_stack_in_the_environment_is_not_taken_for_granted_while_dev_runs(dev, cli, monkeypatch):
    monkeypatch.setenv("ONCEFLOW_STACK", "prod")
    assert f"--stack prod or --stack {dev.stack}" in cli("cancel", "order-1", code=2).err
    cli("flows", "--stack", dev.stack)


def test_ui_needs_its_token(dev, tmp_path):
    with Served(tmp_path, "ui", "--stack", dev.stack, state=dev.folder / "state") as ui:
        token = ui.url.partition("#token=")[2]
        assert request(ui.url, "GET", "/flows")[0] in (401, 403)
        status, body = request(ui.url, "GET", "/flows", X_Onceflow_Token=token)
    assert (status, ui.process.returncode) == (200, 0)
    assert b"order" in body


@pytest.fixture
def project(tmp_path):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/f.yaml").write_text("name: f\nnodes: [{id: a, type: task, kind: first}]\n")
    (tmp_path / "words.py").write_text("WORD = 'one'\n")
    (tmp_path / "app.py").write_text(
        "import words\nfrom onceflow import App\napp = App(flows='flows')\napp.task('first')(lambda job: words.WORD)\n"
    )
    with Served(tmp_path, "dev", "--port", "0") as served:
        yield served


def save(path, text):
    """In one step, so that a reload never sees half of it."""
    path.with_suffix(".draft").write_text(text)
    path.with_suffix(".draft").replace(path)


def test_edits_are_reloaded_and_a_broken_one_leaves_the_old_version_running(project, cli, tmp_path):
    def output():
        return cli("wait", cli("start", "f").out.strip(), "--json").json["output"]

    save(tmp_path / "words.py", "WORD = 'two'\n")
    project.says("Reloaded")
    assert output() == "two"

    save(tmp_path / "words.py", "WORD = \n")
    assert "words.py:1: SyntaxError" in project.says("Not reloaded")
    assert output() == "two"
    save(tmp_path / "words.py", "WORD = 'six'\n")
    project.says("Reloaded")

    save(tmp_path / "flows/f.yaml", "name: f\nnodes: [{id: a, type: task}]\n")
    assert "f.yaml:2: " in project.says("Not reloaded")
    assert output() == "six"

    save(tmp_path / "flows/g.yaml", "name: g\nnodes: [{id: a, type: task, kind: second}]\n")
    project.says("Not reloaded")
    (tmp_path / "flows/f.yaml").unlink()
    assert "'second' has no function" in project.says("Reloaded")
    cli("start", "g", "--id", "stuck")
    error = cli("wait", "stuck", "--json", code=6).json["error"]
    [letter] = cli("dead-letters", "list", "--json").json["items"]
    assert "--force" in cli("dead-letters", "discard", letter["id"], code=4).err

    save(tmp_path / "app.py", (tmp_path / "app.py").read_text().replace("first", "second"))
    project.says("Reloaded")
    cli(*error.partition("onceflow ")[2].split())
    assert cli("wait", "stuck", "--json").json["output"] == "six"

    project.process.kill()
    project.process.wait()
    assert "no `onceflow dev` is running" in cli("flows", code=7).err
