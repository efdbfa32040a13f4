import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from onceflow.cli import main
from tests.cli.support import ROOT, SHOP, Served


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_surroundings(monkeypatch, tmp_path):
    """No test finds a developer's own `onceflow dev`, or leaves an app's modules behind."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("ONCEFLOW_STACK", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        file = Path(vars(sys.modules[name]).get("__file__") or "/")
        if any(file.is_relative_to(folder) for folder in (tmp_path, SHOP, ROOT / "functions")):
            del sys.modules[name]


@pytest.fixture
def cli(capfd):
    def run(*words, code=0):
        capfd.readouterr()
        ran = Ran(main([str(word) for word in words]), *capfd.readouterr())
        assert ran.code == code, ran
        return ran

    return run


@pytest.fixture(scope="session")
def shared_dev(tmp_path_factory):
    """The order example and the shop's flows, in one app."""
    folder = tmp_path_factory.mktemp("dev")
    shutil.copytree(SHOP, folder, dirs_exist_ok=True)
    shutil.copy(ROOT / "functions/worker/flows/order.yaml", folder / "flows")
    shutil.copy(ROOT / "functions/worker/app.py", folder / "order.py")
    with (folder / "app.py").open("a") as file:
        file.write("\nimport order\n\napp.tasks.update(order.app.tasks)\n")
    with Served(folder, "dev", "--port", "0") as served:
        yield served


@pytest.fixture
def dev(shared_dev, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(shared_dev.folder / "state"))
    return shared_dev
