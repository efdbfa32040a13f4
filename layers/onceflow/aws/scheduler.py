"""EventBridge schedules that send one message to the timers queue."""

from collections.abc import Iterator
from contextlib import suppress

from onceflow.aws.clients import Clients
from onceflow.aws.settings import Settings


class Scheduler:
    """A schedule's name is derived from its content, so creating or deleting one twice changes nothing."""

    def __init__(self, clients: Clients, settings: Settings) -> None:
        self._clients = clients
        self._settings = settings

    def create(self, name: str, expression: str, message: str, timezone: str = "UTC") -> None:
        client = self._clients.scheduler
        with suppress(client.exceptions.ConflictException):
            client.create_schedule(
                Name=name,
                GroupName=self._settings.schedule_group,
                ScheduleExpression=expression,
                ScheduleExpressionTimezone=timezone,
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={
                    "Arn": self._settings.timer_queue_arn,
                    "RoleArn": self._settings.schedule_role_arn,
                    "Input": message,
                },
            )

    def delete(self, name: str) -> None:
        client = self._clients.scheduler
        with suppress(client.exceptions.ResourceNotFoundException):
            client.delete_schedule(Name=name, GroupName=self._settings.schedule_group)

    def names(self, prefix: str) -> Iterator[str]:
        pages = self._clients.scheduler.get_paginator("list_schedules").paginate(
            GroupName=self._settings.schedule_group, NamePrefix=prefix
        )
        return (schedule["Name"] for page in pages for schedule in page["Schedules"])
