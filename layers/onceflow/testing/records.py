"""Copies of a journal record with one part replaced, to see how a reader takes them."""

from dataclasses import replace

from onceflow.journal.record import Claim, Record


def with_claim(record: Record, claim: Claim | None) -> Record:
    return replace(record, claim=claim)


def with_raw(record: Record, raw: bytes) -> Record:
    return replace(record, raw=raw)


def with_salt(record: Record, salt: str) -> Record:
    return replace(record, salt=salt)
