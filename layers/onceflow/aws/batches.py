"""DynamoDB's batch calls, which answer a throttled part with HTTP 200, so that botocore does not repeat it."""

import random
import time
from collections.abc import Callable
from typing import Any

from onceflow.errors import OnceflowError

_TRIES = 8


def until_processed(call: Callable[..., Any], requests: Any) -> list[Any]:
    """The replies of `batch_get_item` or `batch_write_item`, which is called again, with backoff, for what is left."""
    replies = []
    for tries in range(_TRIES):
        if tries:
            time.sleep(random.uniform(0, 0.01 * 2**tries))
        replies.append(reply := call(RequestItems=requests))
        if not (requests := reply.get("UnprocessedKeys") or reply.get("UnprocessedItems")):
            return replies
    raise OnceflowError(f"DynamoDB left part of a batch undone after {_TRIES} tries; try again later")
