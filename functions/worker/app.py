"""The tasks of the order flow. Put your own here, and your flows in `flows/`."""

from typing import Any

from onceflow import App, Fail, Job, Result, Retry

app = App(flows="flows")

PRICES_IN_CENTS = {"A1": 4_900, "B2": 129_900, "SOLD-OUT": 2_500}


class PretendBank:
    """Stands in for a payment provider. Like a careless one, it charges as often as it is asked to."""

    def __init__(self) -> None:
        self.charges: list[dict[str, Any]] = []
        self.refunds: list[str] = []

    def charge(self, cents: int, reference: str) -> str:
        receipt = f"ch_{len(self.charges) + 1}"
        self.charges.append({"receipt": receipt, "cents": cents, "reference": reference})
        return receipt

    def find(self, reference: str) -> str | None:
        return next((charge["receipt"] for charge in self.charges if charge["reference"] == reference), None)

    def refund(self, receipt: str) -> None:
        self.refunds.append(receipt)


bank = PretendBank()


@app.task("price")
def price(job: Job) -> Result:
    sku = job.input["sku"]
    if sku not in PRICES_IN_CENTS:
        raise Fail(f"there is no product {sku}; try one of {', '.join(PRICES_IN_CENTS)}")
    return Result(output={"cents": PRICES_IN_CENTS[sku] * job.input.get("quantity", 1)}, writes={"log": "priced"})


def charged(receipt: str) -> Result:
    return Result(output={"receipt": receipt}, writes={"log": "charged"})


@app.task("charge")
def charge(job: Job) -> Result:
    return charged(bank.charge(job.results["price"]["cents"], reference=job.idempotency_key))


@app.reconcile("charge")
def find_charge(job: Job) -> Result:
    receipt = bank.find(job.idempotency_key)
    if receipt is None:
        raise Retry("the bank has no such charge")
    return charged(receipt)


@app.task("refund")
def refund(job: Job) -> Result:
    bank.refund(job.output["receipt"])
    return Result(writes={"log": "refunded"})


@app.task("ship")
def ship(job: Job) -> Result:
    if job.input["sku"] == "SOLD-OUT":
        raise Fail("the warehouse has none left")
    return Result(output={"parcel": f"parcel-{job.exec_id}"}, writes={"log": "shipped"})


@app.task("notify")
def notify(job: Job) -> Result:
    return Result(writes={"log": "declined"})
