"""An agent's tool loop with an approval, a budget and a fork. Run it with `python examples/agent/app.py`.

The model is a script, not an AI: put a call to a real one in `scripted_model`.
"""

from typing import Any

from onceflow import App, Interrupt, Job, Result

app = App(flows="agent.yaml")

ORDERS = {"42": {"status": "lost in the post", "cents": 4_900}}
refunds: list[tuple[str, int]] = []


def scripted_model(request: dict[str, Any], messages: list[dict[str, Any]]) -> dict[str, Any]:
    last = messages[-1] if messages else {}
    if "order" not in last and "refunded" not in last:  # also for an unknown order, which it looks up for ever
        return {"tool": "look_up", "order": request["order"]}
    if "order" in last:
        return {"tool": "refund", "order": request["order"], "cents": last["order"]["cents"]}
    return {"answer": "Your refund is on its way." if last["refunded"] else "Sorry, the refund was not approved."}


@app.task("think")
def think(job: Job) -> Result:
    messages = job.channels["messages"]
    reply = scripted_model(job.input, messages)
    return Result(
        output=reply,
        writes={"messages": {"model": reply}},
        next="act" if "tool" in reply else None,
        usage={"tokens": 200 + 50 * len(messages)},
    )


@app.task("act")
def act(job: Job) -> Result:
    call = job.results["think"]
    if call["tool"] == "look_up":
        found = {"order": ORDERS[call["order"]]} if call["order"] in ORDERS else {"error": "no such order"}
        return Result(writes={"messages": found})
    if not job.resumed:
        raise Interrupt({"approve": call})
    if job.resume:
        # The task may run again, but this step fires at most once.
        job.step("refund", lambda: refunds.append((call["order"], call["cents"])))
    return Result(writes={"messages": {"refunded": bool(job.resume)}})


def main() -> None:
    from onceflow import Rejected
    from onceflow.testing import local

    with local(app) as stack:
        client = stack.client
        client.start("agent", {"order": "42"}, id="ticket")
        asking = client.wait("ticket", until="waiting")
        print("The agent asks:", asking.waiting_for[0].payload)
        client.resume("ticket", "act", False)
        print("Refused:", client.wait("ticket").output)

        client.fork("ticket", asking.seq, id="second-opinion")
        client.wait("second-opinion", until="waiting")
        client.resume("second-opinion", "act", True)
        print("Forked at the question, and approved:", client.wait("second-opinion").output)
        try:
            client.fork("second-opinion", 1)
        except Rejected as refusal:
            print("A fork of that one is refused:", refusal)
        print("Refunds made:", refunds)

        client.start("agent", {"order": "unknown"}, id="runaway")
        print("A model that goes round in circles:", client.wait("runaway").error)


if __name__ == "__main__":
    main()
