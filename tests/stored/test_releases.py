import pytest

from onceflow import Conflict
from tests.behaviour.audit import audit
from tests.behaviour.support import Effects, app_of
from tests.stored.frozen import FOLDER, LARGE, freeze, functions, thawed

RELEASES = sorted(FOLDER.glob("*.jsonl"))


def test_there_is_a_frozen_stack():
    assert RELEASES


@pytest.mark.parametrize("path", [*RELEASES, None], ids=lambda path: path.stem if path else "today")
def test_a_stored_stack_opens_whole_and_goes_on(path, tmp_path):
    if path is None:
        freeze(path := tmp_path / "today.jsonl")
    effects = Effects()
    with thawed(path, app_of([], **functions(effects), missing=effects)) as stack:
        client = stack.client
        assert {listed.exec_id: listed.status for listed in client.list() if not listed.parent} == {
            "archived": "completed",
            "waiting": "waiting",
            "halted": "halted",
            "asking": "waiting",
            "parent": "running",
            "long": "waiting",
            "quarantined": "quarantined",
            "sleeping": "waiting",
            "killed": "running",
            "running": "running",
        }
        assert (client.get("waiting").input, client.get("long").channels) == (LARGE, {"n": 130})
        assert (len(client.history("archived")), len(client.list(attributes={"who": "me"}))) == (4, 2)
        assert sorted(letter.parked for letter in client.dead_letters()) == [False, True]
        assert stack.journal.step("journal-run", "pay", pytest.fail) == "receipt"
        client.start("plain", id="archived")
        with pytest.raises(Conflict):
            client.start("plain", "another input", id="archived")

        stack.advance("10m")
        client.cancel("waiting")
        client.signal("long", "go")
        client.redispatch("quarantined")
        for exec_id in ("halted", "killed"):
            client.resolve(exec_id, "b", "done")
        for key in ("m#1", "m#2"):
            client.resume("asking", "m", "yes", key=key)
        client.rerun("archived", "b", id="fork", repeat_effects=True)
        stack.advance("1d")
        assert len(client.list(flow="nightly")) == 1
        client.register({"name": "nightly", "nodes": [{"id": "a", "type": "task", "kind": "effect"}]})
        stack.advance("30d")

        assert client.get("asking").output == [None, [{"key": "m#1"}, "yes"], [{"key": "m#2"}, "yes"]]
        unfinished = {listed.exec_id: listed.status for listed in client.list() if listed.status != "completed"}
        assert [unfinished.pop(exec_id) for exec_id in ("waiting", "parent")] == ["cancelled", "failed"]
        assert list(unfinished.values()) == ["failed"], "only the child, whose await timed out"
        assert sorted(entry for entry in effects if "~" not in entry and not entry.startswith("cron-")) == [
            "fork/b",
            "halted/c",
            "killed/c",
            "quarantined/a",
            "queued/a",
            "queued/b",
            "running/a",
            "running/b",
            "waiting/undo:a",
        ]
        assert not stack.schedules()
        audit(stack)
