"""A map-reduce over text files, some of which fail. Run it with `python examples/wordcount/app.py [FOLDER]`.

On AWS the files would be objects in S3, and each would be counted in an invocation of its own.
"""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from onceflow import App, Fail, Job

app = App(flows="wordcount.yaml")


@app.task("list_files")
def list_files(job: Job) -> list[str]:
    folder = Path(job.input["folder"])
    if not folder.is_dir():
        raise Fail(f"{folder} is not a folder")
    return sorted(str(path) for path in folder.iterdir() if path.is_file())


@app.task("count_words")
def count_words(job: Job) -> dict[str, int]:
    path = Path(job.item)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Fail(f"{path.name} is not UTF-8: {error.reason} at byte {error.start}") from error
    return Counter(re.findall(r"[^\W\d_]+", text.casefold()))


@app.task("add_up")
def add_up(job: Job) -> dict[str, Any]:
    total: Counter[str] = Counter()
    skipped = []
    for path, counts in zip(job.results["files"], job.results["count"], strict=True):
        if counts is None:
            skipped.append(Path(path).name)
        else:
            total.update(counts)
    return {"words": total.total(), "commonest": total.most_common(5), "skipped": skipped}


def main(folder: Path) -> None:
    from onceflow.testing import local

    with local(app) as stack:
        state = stack.client.wait(stack.client.start("wordcount", {"folder": str(folder)}))
    print(state.status, state.output or state.error)
    if "count" in state.errors:
        print("The first failure:", state.errors["count"]["error"])
        print("Once the files are mended, `client.rerun(exec_id)` counts just those again.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "texts")
