"""Plays the bundled order flow four ways, on the real handlers and a virtual clock. It needs no AWS account."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console

from onceflow.cli.timeline import timeline
from onceflow.testing import Call, Crash, Reply, Stack, local

APP = Path(__file__).parent.parent / "functions" / "worker" / "app.py"
console = Console(highlight=False)


def approved(stack: Stack, bank: Any) -> None:
    """A large order is approved, charged and shipped"""
    stack.client.start("order", {"sku": "B2"}, id="order")
    stack.advance("2h")
    stack.client.signal("order", "approval", {"ok": True})
    stack.settle()


def unanswered(stack: Stack, bank: Any) -> None:
    """Nobody answers for 72 hours, so the order is declined"""
    stack.client.start("order", {"sku": "B2"}, id="order")
    stack.advance("72h")


def killed(stack: Stack, bank: Any) -> None:
    """The worker is killed just after the charge, before it can record it"""

    def kill_after_the_charge(call: Call, proceed: Callable[[], Reply]) -> Reply:
        if call.function == "worker" and bank.charges:
            raise Crash
        return proceed()

    stack.client.start("order", {"sku": "A1"}, id="order")
    with stack.intercept(kill_after_the_charge):
        stack.settle()
    stack.advance("6m")
    state = stack.client.get("order")
    console.print(f"Six minutes on, it is {state.status} ({state.reason}), with {_count(bank.charges, 'charge')}.")
    console.print("It does not guess: a minute later its reconciler asks the bank.\n")
    stack.advance("1m")


def sold_out(stack: Stack, bank: Any) -> None:
    """Shipping fails, so the charge is refunded"""
    stack.client.start("order", {"sku": "SOLD-OUT"}, id="order")
    stack.settle()


def _count(things: list[Any], noun: str) -> str:
    return f"{len(things)} {noun}{'' if len(things) == 1 else 's'}"


def main() -> None:
    for number, story in enumerate([approved, unanswered, killed, sold_out], start=1):
        console.rule(f"[bold]{number}. {story.__doc__}", align="left")
        order = runpy.run_path(str(APP))
        bank = order["bank"]
        with local(order["app"]) as stack:
            story(stack, bank)
            console.print(timeline(stack.client.history("order")))
            state = stack.client.get("order")
        outcome = f"{state.status}: {', '.join(state.channels['log'])}"
        console.print(
            f"\n[bold]{outcome}. The bank saw {_count(bank.charges, 'charge')} and {_count(bank.refunds, 'refund')}.\n"
        )


if __name__ == "__main__":
    main()
