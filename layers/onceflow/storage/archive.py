"""Archives: one gzip file of JSON lines per execution, with the final state first and then each decision."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from onceflow.aws.blobs import Blobs
from onceflow.engine.events import Decision
from onceflow.engine.state import State
from onceflow.errors import UnreadableRecord
from onceflow.storage.codec import decode, encode
from onceflow.wire import FORMAT, require_format


class _Header(Struct):
    v: int


def archive_key(exec_id: str) -> str:
    return f"archives/{exec_id}.jsonl.gz"


class Archive:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def write(self, state: State, decisions: Iterable[Decision]) -> None:
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as file:
            file.write(encode(_Header(FORMAT)) + b"\n" + encode(state) + b"\n")
            file.writelines(encode(decision) + b"\n" for decision in decisions)
        self._blobs.put(archive_key(state.exec_id), packed.getvalue())

    def state(self, exec_id: str) -> State:
        return decode(next(self._lines(exec_id), b""), State, archive_key(exec_id))

    def decisions(self, exec_id: str) -> Iterator[Decision]:
        return (decode(line, Decision, archive_key(exec_id)) for line in islice(self._lines(exec_id), 1, None))

    def _lines(self, exec_id: str) -> Iterator[bytes]:
        key = archive_key(exec_id)
        packed = self._blobs.get(key)
        if packed is None:
            raise UnreadableRecord(f"the archive {key} is missing from the bucket")
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
                require_format({"v": decode(file.readline(), _Header, key).v}, key)
                yield from file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UnreadableRecord(f"the archive {key} is damaged: {error}") from error
