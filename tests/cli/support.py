import json
import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from queue import Queue
from threading import Thread
from urllib.parse import urlsplit

ROOT = Path(__file__).parents[2]
SHOP = Path(__file__).parent / "shop"
SHOP_APP = SHOP / "app.py"
ORDER_APP = ROOT / "functions/worker/app.py"
PATIENCE = 60


def request(url, method, path, body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()


class Served:
    """A command that serves until it is stopped, in a process of its own."""

    def __init__(self, folder, *words, environment=None, state=None):
        self.folder = folder
        variables = {**os.environ, "XDG_STATE_HOME": str(state or folder / "state"), **(environment or {})}
        variables.pop("ONCEFLOW_STACK", None)
        command = [sys.executable, "-m", "onceflow", *words, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=folder, env=variables, **pipes)
        self._lines = Queue()
        self._reader = Thread(target=lambda: [self._lines.put(line) for line in self.process.stderr], daemon=True)
        self._reader.start()

    def __enter__(self):
        line = self.process.stdout.readline()
        if not line:
            self.__exit__()
            raise AssertionError("".join(self._lines.queue))
        announced = json.loads(line)
        self.url, self.stack = announced["url"], announced["stack"]
        return self

    def __exit__(self, *failure):
        self.process.terminate()
        self.process.wait(PATIENCE)
        self._reader.join()
        self.process.stdout.close()
        self.process.stderr.close()

    def says(self, words):
        """Waits for a line with these words on stderr, and returns all that came up to it."""
        heard = ""
        while words not in heard:
            heard += self._lines.get(timeout=PATIENCE)
        return heard
