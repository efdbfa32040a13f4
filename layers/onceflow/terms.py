"""The words that flows, the engine and the journal share."""

from typing import Literal

Safety = Literal["side_effect", "read_only", "idempotent"]
Outcome = Literal["done", "retry", "failed"]  # of a verdict on a halt
