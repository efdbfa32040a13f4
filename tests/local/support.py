"""The real template around handlers that each test supplies, so that the runtime is tested apart from the engine."""

from collections import defaultdict

from onceflow.runtime.context import Runtime

HANDLERS = {}
EVENTS = defaultdict(list)

HANDLER_SOURCE = """
from tests.local.support import dispatch as handler
"""


def dispatch(event, context):
    EVENTS[context.function_name].append(event)
    if handler := HANDLERS.get(context.function_name):
        return handler(event, context, Runtime.current())
    return None


def bodies(function):
    """The bodies of each batch that the function was given."""
    return [[record["body"] for record in event["Records"]] for event in EVENTS[function]]


def send(clients, url, body, group="g", id=None, **more):
    return clients.sqs.send_message(
        QueueUrl=url, MessageBody=body, MessageGroupId=group, MessageDeduplicationId=id or body, **more
    )


def send_command(stack, body, group="g", **more):
    return send(stack.clients, stack.command_queue_url, body, group, **more)


def send_job(stack, body):
    return send(stack.clients, stack.settings.job_queue_url, body, body)


def key(sk, pk="p"):
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def put(owner, sk, pk="p", **attributes):
    return owner.clients.dynamodb.put_item(TableName=owner.settings.table, Item={**key(sk, pk), **attributes})


def stored(stack):
    return sorted(item["sk"]["S"] for item in stack.clients.dynamodb.scan(TableName=stack.settings.table)["Items"])
