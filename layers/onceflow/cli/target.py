"""Which stack a command goes to, and a client for it. Where that is in doubt, the command is refused."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from typer import Option

from onceflow.cli import devlink
from onceflow.cli.devlink import LOCAL_PREFIX, DevLink
from onceflow.cli.output import note
from onceflow.errors import Invalid

if TYPE_CHECKING:
    from onceflow.cli.connections import Connection
    from onceflow.client import Client


@dataclass
class Target:
    stack: Annotated[
        str | None,
        Option(metavar="NAME", help="A deployed stack, or local:PORT. Default: $ONCEFLOW_STACK, else `onceflow dev`."),
    ] = None
    profile: Annotated[str | None, Option(metavar="NAME", help="The AWS profile of a deployed stack.")] = None
    region: Annotated[str | None, Option(metavar="NAME", help="The AWS region of a deployed stack.")] = None

    @cached_property
    def connection(self) -> "Connection":
        chosen = self._choose()
        from onceflow.cli import connections

        if isinstance(chosen, DevLink):
            return connections.to_dev(chosen)
        return connections.to_stack(chosen, self.profile, self.region)

    @property
    def client(self) -> "Client":
        return self.connection.client

    def _choose(self) -> str | DevLink:
        if self.stack == "":
            raise Invalid("--stack is empty")
        name = self.stack or os.environ.get("ONCEFLOW_STACK") or None
        if name is None or name.startswith(LOCAL_PREFIX):
            if self.profile or self.region:
                raise Invalid("--profile and --region are for a deployed stack; name it with --stack NAME")
            link = devlink.find(name)
            if name is None and sys.stderr.isatty():
                note(f"(on `onceflow dev`, {link.name})")
            return link
        if self.stack is None and (links := devlink.running()):
            raise Invalid(
                f"ONCEFLOW_STACK is {name}, but `onceflow dev` is running too; "
                f"say which you mean: --stack {name} or --stack {links[0].name}"
            )
        return name
