import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from botocore.exceptions import ClientError
from moto.dynamodb.models import dynamodb_backends

from onceflow.clock import from_datetime, to_iso
from onceflow.testing.services.expressions import parse_expression
from onceflow.testing.template import ACCOUNT, REGION
from tests.local.support import bodies, key, put, send_command, stored


def test_deduplication_outlasts_deletion_for_five_minutes_within_a_group(stack):
    send_command(stack, "first", id="x")
    stack.advance("299s")
    send_command(stack, "dropped", id="x")
    send_command(stack, "other group", group="h", id="x")
    stack.advance("1s")
    send_command(stack, "again", id="x")
    stack.settle()
    assert bodies("commands") == [["first"], ["other group"], ["again"]]


@pytest.mark.parametrize(
    "fault",
    [{"id": "x" * 129}, {"id": "a b"}, {"group": "é"}, {"DelaySeconds": 1}]
    + [{"body": body} for body in ("", "\0", "\uffff", "\ud83a", "€" * 400_000)],
    ids=range(9),
)
def test_sqs_refuses_what_aws_refuses(stack, fault):
    with pytest.raises(ClientError):
        send_command(stack, **{"body": "a", "id": "x", **fault})
    assert stack.messages() == []


def test_a_batch_fails_entry_by_entry_and_delays_follow_the_clock(stack):
    entries = [{"Id": str(delay), "MessageBody": "a", "DelaySeconds": delay} for delay in (900, 901)]
    answer = stack.clients.sqs.send_message_batch(QueueUrl=stack.settings.timer_queue_url, Entries=entries)
    assert [entry["Id"] for entry in answer["Failed"]] == ["901"]
    stack.advance("899s")
    assert bodies("timers") == []
    stack.advance("1s")
    assert bodies("timers") == [["a"]]


def schedule(stack, expression, name="a", **more):
    settings = stack.settings
    stack.clients.scheduler.create_schedule(
        Name=name,
        GroupName=settings.schedule_group,
        ScheduleExpression=expression,
        FlexibleTimeWindow={"Mode": "OFF"},
        ActionAfterCompletion="DELETE",
        Target={
            "Arn": settings.timer_queue_arn,
            "RoleArn": settings.schedule_role_arn,
            "Input": "<aws.scheduler.scheduled-time>",
        },
        **more,
    )


def test_a_one_off_schedule_fires_late_and_deletes_itself(stack):
    schedule(stack, "at(2027-01-03T10:00:00)")
    with pytest.raises(stack.clients.scheduler.exceptions.ConflictException):
        schedule(stack, "at(2027-01-03T10:00:00)")
    stack.advance("1d29s")
    assert (bodies("timers"), len(stack.clients.scheduler.list_schedules()["Schedules"])) == ([], 1)
    stack.advance("1s")
    assert (bodies("timers"), stack.schedules()) == ([["2027-01-03T10:00:00Z"]], [])


def test_a_cron_fires_in_its_zone_until_it_is_deleted(stack):
    schedule(stack, "cron(0 9 * * ? *)", ScheduleExpressionTimezone="Europe/Paris")
    stack.advance("2d")
    stack.clients.scheduler.delete_schedule(Name="a", GroupName=stack.settings.schedule_group)
    stack.advance("2d")
    assert bodies("timers") == [["2027-01-03T08:00:00Z"], ["2027-01-04T08:00:00Z"]]


def test_scheduler_refuses_what_aws_refuses(stack):
    expressions = ["at(2027-01-03T10:00:00Z)", "cron(0 9 * * *)", "cron(0 9 * * * *)", "cron(0 9 ? * 0 *)", "soon"]
    faults = [{"name": "a:b"}, {"name": "x" * 65}, {"ScheduleExpressionTimezone": "Mars/Olympus"}]
    for fault in faults + [{"expression": expression} for expression in expressions]:
        with pytest.raises(stack.clients.scheduler.exceptions.ValidationException):
            schedule(stack, **{"expression": "rate(1 day)", **fault})


@pytest.mark.parametrize(
    ("fields", "after", "firings"),
    [
        ("30 2 * * ? *", "2027-03-13T00:00Z", ["03-13T07:30", "03-15T06:30"]),  # 02:30 is skipped in spring
        ("30 1 * * ? *", "2027-11-07T00:00Z", ["11-07T05:30", "11-08T06:30"]),  # 01:30 comes twice in autumn
        ("5/20 0 ? * MON-FRI *", "2027-01-02T00:00Z", ["01-04T05:05", "01-04T05:25", "01-04T05:45", "01-05T05:05"]),
        ("0 0 L * ? *", "2027-01-02T00:00Z", ["01-31T05:00", "02-28T05:00"]),
        ("0 0 ? * 6L *", "2027-01-02T00:00Z", ["01-29T05:00", "02-26T05:00"]),
        ("0 0 ? * 3#2 *", "2027-01-02T00:00Z", ["01-12T05:00", "02-09T05:00"]),
        ("0 0 1W MAY ? *", "2027-01-02T00:00Z", ["05-03T04:00"]),
    ],
)
def test_cron_firings_in_new_york(fields, after, firings):
    moment = from_datetime(datetime.fromisoformat(after))
    next_firing = parse_expression(f"cron({fields})", ZoneInfo("America/New_York"), moment)
    for expected in firings:
        moment = next_firing(moment)
        assert to_iso(moment)[5:16] == expected


def test_dynamodb_refuses_what_aws_refuses(stack):
    with pytest.raises(ClientError, match="size"):
        put(stack, "a", data={"S": "x" * 409_600})
    with pytest.raises(ClientError, match="unused"):
        stack.clients.dynamodb.put_item(
            TableName=stack.settings.table,
            Item=key("a"),
            ConditionExpression="attribute_not_exists(pk)",
            ExpressionAttributeValues={":spare": {"S": "a"}},
        )
    assert stored(stack) == []


def test_an_expired_item_lingers_and_then_goes(stack):
    put(stack, "a", ttl={"N": str(stack.now() // 1000)})
    put(stack, "b", ttl={"N": str(stack.now() // 1000)})
    put(stack, "b")
    stack.advance("1d")
    assert stored(stack) == ["a", "b"]
    stack.advance("1d")
    assert stored(stack) == ["b"]


@pytest.mark.parametrize(("index", "partition", "sort"), [(None, "pk", "sk"), ("by_status", "status_shard", "started")])
def test_paged_queries_agree_with_a_filter_over_the_whole_table(stack, index, partition, sort):
    chance, table, dynamodb = random.Random(1), stack.settings.table, stack.clients.dynamodb
    words = ["a", "ab", "abc", "b", "ba", "c", "é"]
    for _ in range(80):
        sk, pk, started = chance.choice(words), chance.choice("pq"), {"S": chance.choice(words)}
        item = {**key(sk, pk), "status_shard": {"S": chance.choice("pq")}, "started": started}
        if (roll := chance.random()) < 0.2:
            dynamodb.delete_item(TableName=table, Key=key(sk, pk))
        elif roll < 0.3:
            dynamodb.transact_write_items(TransactItems=[{"Put": {"TableName": table, "Item": item}}])
        elif roll < 0.4:
            change = {"UpdateExpression": "SET started = :s", "ExpressionAttributeValues": {":s": started}}
            dynamodb.update_item(TableName=table, Key=key(sk, pk), **change)
        else:
            dynamodb.put_item(TableName=table, Item=item)
    items = [item.to_json()["Attributes"] for item in dynamodb_backends[ACCOUNT][REGION].tables[table].all_items()]
    items = sorted((i for i in items if i.get(partition) == {"S": "p"}), key=lambda item: item[sort]["S"])
    assert len(items) > 3
    for condition, holds in {
        "{} = :v": lambda value: value == "ab",
        "{} < :v": lambda value: value < "ab",
        "{} <= :v": lambda value: value <= "ab",
        "{} > :v": lambda value: value > "ab",
        "{} >= :v": lambda value: value >= "ab",
        "begins_with({}, :v)": lambda value: value.startswith("ab"),
        "{} BETWEEN :v AND :p": lambda value: "ab" <= value <= "p",
    }.items():
        for step in (1, -1):
            pages = dynamodb.get_paginator("query").paginate(
                TableName=table,
                KeyConditionExpression=f"{partition} = :p AND {condition.format(sort)}",
                ExpressionAttributeValues={":p": {"S": "p"}, ":v": {"S": "ab"}},
                ScanIndexForward=step == 1,
                Limit=2,
                **({"IndexName": index} if index else {}),
            )
            assert list(pages.search("Items")) == [i for i in items if holds(i[sort]["S"])][::step], condition
