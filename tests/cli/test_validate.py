import pytest

from onceflow import App
from onceflow.testing import local
from tests.cli.support import ORDER_APP

ORDER = ORDER_APP.parent / "flows/order.yaml"


def write_app(folder, flow, *kinds):
    registered = "".join(f"app.task({kind!r})(print)\n" for kind in kinds)
    (folder / "app.py").write_text(f"from onceflow import App\napp = App(flows={flow!r})\n{registered}")


def test_a_file_has_one_version_however_it_was_saved(cli, tmp_path):
    (tmp_path / "copy.yml").write_bytes(b"\xef\xbb\xbf" + ORDER.read_bytes().replace(b"\n", b"\r\n"))
    first, second = cli("validate", ORDER, "copy.yml", "--json").json["flows"]
    assert first == second


def test_every_problem_of_every_file_has_its_line(cli, tmp_path):
    (tmp_path / "a.yaml").write_text("name: a\nnodes:\n  - {id: x, type: task, kind: k, on_failur: x}\n")
    (tmp_path / "b.yaml").write_text("name: b\nnodes:\n\n  - {id: x, type: task, kind: k, next: nowhere}\n")
    first, second = cli("validate", "a.yaml", "b.yaml", code=1).err.splitlines()
    assert first.startswith("a.yaml:3: ")
    assert "on_failure" in first
    assert second.startswith("b.yaml:4: ")
    [problem] = cli("validate", "b.yaml", "--json", code=1).json["problems"]
    assert (problem["file"], problem["line"]) == ("b.yaml", 4)


def test_a_folder_without_flows_does_not_pass(cli):
    assert "no .yaml" in cli("validate", ".", code=2).err


def test_with_an_app_it_finds_what_the_app_cannot_serve(cli, tmp_path):
    nodes = [
        {"id": "a", "type": "task", "kind": "chrage", "compensate": "refund", "next": "b"},
        {"id": "b", "type": "task", "kind": "charge", "timeout": "8m", "next": "c"},
        {"id": "c", "type": "subflow", "flow": "absent"},
    ]
    write_app(tmp_path, {"name": "f", "nodes": nodes}, "charge")
    said = cli("validate", "--app", "app.py", code=1).err
    for problem in ("did you mean 'charge'", '@app.task("refund")', "no child flow 'absent'", "does not fit"):
        assert problem in said
    assert "does not fit" not in cli("validate", "--parameter", "WorkerTimeout=600", code=1).err


def test_with_a_stack_it_finds_just_the_executions_that_a_deploy_would_strand(cli, tmp_path):
    def hold(name, then):
        return {"id": name, "type": "await", "signal": name, "next": then}

    child = {"name": "child", "nodes": [{"id": "book", "type": "task", "kind": "book", "compensate": "unbook"}]}
    nodes = [
        hold("first", "old"),
        {"id": "old", "type": "task", "kind": "old", "next": "sub"},
        {"id": "sub", "type": "subflow", "flow": "child", "next": "second"},
        hold("second", "$end"),
    ]
    deployed = App(flows=[child, {"name": "f", "nodes": nodes}])
    for kind in ("old", "book", "unbook"):
        deployed.task(kind)(lambda job: None)
    with local(deployed) as stack:
        for exec_id, signals in {"before": [], "after": ["first"], "over": ["first", "second"]}.items():
            stack.client.start("f", id=exec_id)
            for name in signals:
                stack.client.signal(exec_id, name)
        stack.settle()

        def stranded(*kinds):
            write_app(tmp_path, {"name": "f", "nodes": [hold("first", "$end")]}, *kinds)
            code = 0 if len(kinds) == 3 else 1
            problems = cli("validate", "--stack", stack.settings.stack, "--json", code=code).json["problems"]
            return {each["file"].removeprefix("execution "): each["message"].split("'")[1::2] for each in problems}

        assert stranded("old", "book", "unbook") == {}
        assert stranded("book", "unbook") == {"before": ["old"]}
        assert stranded("old") == {"before": ["book", "unbook"], "after": ["unbook"]}


@pytest.mark.parametrize("words", [[ORDER], ["order", "--app", ORDER_APP]])
def test_graph_draws_a_file_or_an_apps_flow(cli, words):
    drawn = cli("graph", *words).out
    assert drawn.startswith("flowchart TD")
    assert "task charge<br/>side effect" in drawn
