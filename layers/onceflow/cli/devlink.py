"""How commands find a running `onceflow dev`: each one leaves a file, so that no port has to be guessed."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onceflow.cli.exits import Exit, Fault

# No CloudFormation stack can have a name with a colon, so a name is never open to both readings.
LOCAL_PREFIX = "local:"
_ANSWER_SECONDS = 10


@dataclass(frozen=True)
class DevLink:
    port: int
    aws_endpoint: str
    settings: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{LOCAL_PREFIX}{self.port}"

    def ask(self, method: str, path: str, body: Any = None, timeout: float | None = _ANSWER_SECONDS) -> Any:
        from http.client import HTTPConnection, HTTPException

        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=timeout)) as connection:
                connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
                response = connection.getresponse()
                answer = json.load(response)
        except (OSError, HTTPException, ValueError) as error:
            raise Fault(Exit.UNREACHABLE, f"`onceflow dev` does not answer as {self.name}: {error}") from None
        if response.status != 200:
            raise Fault(Exit.REFUSED, f"`onceflow dev` refused: {answer.get('detail')}")
        return answer

    @contextmanager
    def announced(self) -> Iterator[None]:
        """The system drops the file's lock when the process ends, however it ends, so a leftover is known as one."""
        import fcntl

        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path = _folder() / f"dev-{self.port}.json"
        draft = path.with_suffix(".new")
        with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(asdict(self)), file=file, flush=True)
            draft.replace(path)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) / "onceflow"


def running() -> list[DevLink]:
    return [link for path in sorted(_folder().glob("dev-*.json")) if (link := _if_held(path))]


def _if_held(path: Path) -> DevLink | None:
    import fcntl

    try:
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return DevLink(**json.load(file))
    except FileNotFoundError:
        pass  # it has just stopped
    return None


def find(name: str | None) -> DevLink:
    links = running()
    chosen = [link for link in links if name in (None, link.name)]
    if len(chosen) == 1:
        return chosen[0]
    names = " or ".join(f"--stack {link.name}" for link in links)
    if chosen:
        raise Fault(Exit.INVALID, f"more than one `onceflow dev` is running; choose with {names}")
    if name:
        others = f"; try {names}" if links else ""
        raise Fault(Exit.UNREACHABLE, f"the local stack {name} has ended, and its executions with it{others}")
    raise Fault(Exit.UNREACHABLE, "no `onceflow dev` is running; start one, or name a deployed stack with --stack NAME")
