"""Keeps a moto table's items in key order, so that a query costs what it reads and not what the table holds."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import Table

_Entry = tuple[tuple[Any, ...], Item]


def _position(entry: _Entry) -> tuple[Any, ...]:
    return entry[0]


def _sort_key(entry: _Entry) -> Any:
    return entry[0][0]


class TableOrder:
    """Covers the table (index `None`) and each global index that has two keys and projects everything."""

    def __init__(self, table: Table) -> None:
        self.table = table
        schemas: dict[str | None, Any] = {None: table.schema}
        schemas |= {i.name: i.schema for i in table.global_indexes if i.projection["ProjectionType"] == "ALL"}
        self.keys = {
            index: [key["AttributeName"] for key in (*schema, *table.schema)]
            for index, schema in schemas.items()
            if [key["KeyType"] for key in schema] == ["HASH", "RANGE"]
        }
        self._partitions: defaultdict[tuple[str | None, Any], list[_Entry]] = defaultdict(list)
        for item in table.all_items():
            self.add(item)

    def places(self, item: Item | None) -> dict[str | None, tuple[Any, ...]]:
        """The item's keys in the table and in each index that holds it."""
        return {
            index: tuple(item.attrs[name].cast_value for name in names)
            for index, names in self.keys.items()
            if item is not None and names[0] in item.attrs and names[1] in item.attrs
        }

    def add(self, item: Item) -> None:
        for index, place in self.places(item).items():
            insort(self._partitions[index, place[0]], (place[1:], item), key=_position)

    def remove(self, places: dict[str | None, tuple[Any, ...]]) -> None:
        for index, place in places.items():
            entries = self._partitions[index, place[0]]
            del entries[bisect_left(entries, place[1:], key=_position)]

    def read(
        self,
        index: str | None,
        partition: dict[str, Any],
        comparison: str | None,
        operands: list[dict[str, Any]],
        after: dict[str, Any] | None,
        forward: bool,
    ) -> Iterator[Item]:
        entries = self._partitions.get((index, DynamoType(partition).cast_value), [])
        low, high = _span(entries, comparison, [DynamoType(operand).cast_value for operand in operands])
        if after:
            position = tuple(DynamoType(after[name]).cast_value for name in self.keys[index][1:])
            if forward:
                low = max(low, bisect_right(entries, position, key=_position))
            else:
                high = min(high, bisect_left(entries, position, key=_position))
        span = range(low, high)
        return (entries[at][1] for at in (span if forward else reversed(span)))


def _span(entries: list[_Entry], comparison: str | None, values: list[Any]) -> tuple[int, int]:
    if comparison is None:
        return 0, len(entries)
    first = bisect_left(entries, values[0], key=_sort_key)
    if comparison == "BEGINS_WITH":
        return first, bisect_right(entries, values[0], key=lambda entry: _sort_key(entry)[: len(values[0])])
    past = bisect_right(entries, values[-1], key=_sort_key)
    spans = {"<": (0, first), "<=": (0, past), ">": (past, len(entries)), ">=": (first, len(entries))}
    return spans.get(comparison, (first, past))
