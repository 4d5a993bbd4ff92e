"""A few weeks of generated runs, so that the demo has a past. No job behind them ever ran."""

import random
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from runmeter_common import senders
from runmeter_common.settings import Settings
from runmeter_examples.history_writer import Failed, Writer
from runmeter_schemas.codec import encode_within_limit
from runmeter_schemas.events import Message

NIGHTS = 35
REJECTED_BANDS = {"normal": [0, 2], "high": [2, 5], "critical": [5, None]}


class Night:
    """What happened on one night. `ago` is 0 for the last."""

    def __init__(self, ago: int, start: datetime) -> None:
        self.ago = ago
        self.start = start
        self.is_quiet = start.weekday() in (0, 6)  # it follows a day of the weekend
        self.chance = random.Random(ago)
        self.messages: list[Message] = []

    def rows(self, usual: int) -> int:
        return round(usual * (0.6 if self.is_quiet else 1) * self.chance.uniform(0.95, 1.05))

    def run(self, hour: float, project: str, source: str, job: Callable[["Night", Writer], None]) -> None:
        began = self.start + timedelta(hours=hour, seconds=self.chance.uniform(0, 20))
        writer = Writer(self.messages, self.chance, began, job.__name__, project=project, source=source)
        try:
            with writer:
                job(self, writer)
        except Failed:
            pass


def extract_orders(night: Night, run: Writer) -> None:
    # Last night brought more rows to one step, and slower rows to another.
    rows = 905_112 if night.ago == 0 else night.rows(420_000)
    with run.step("read orders"):
        run.work(rows / 500, read=rows)
    with run.step("look up customers"):
        run.work(night.rows(38_000) / (25 if night.ago == 0 else 90), read=night.rows(38_000))
    with run.step("write staging"):
        run.work(night.rows(400_000) / 1400, written=night.rows(400_000))


def load_warehouse(night: Night, run: Writer) -> None:
    with run.step("dimensions"):
        for name, usual in (("dim_customer", 38_000), ("dim_product", 9_000)):
            with run.child(name) as child, child.step("merge"):
                child.work(night.rows(usual) / 45, written=night.rows(usual))
    with run.step("facts"), run.child("fact_sales") as child:
        with child.step("join"):
            child.work(night.rows(420_000) / 260, read=night.rows(420_000))
        with child.step("insert"):
            if night.ago in (0, 11, 26):
                child.work(300)
                child.log("warning", "waiting for a lock on sales_2, held by session 4411")
                child.work(120)
                child.fail(
                    f"deadlock detected: process {night.chance.randrange(9999)} waits for a lock on sales"
                )
            child.work(night.rows(420_000) / 380, written=night.rows(420_000))
    with run.step("refresh views"):
        run.work(420)


def bill_customers(night: Night, run: Writer) -> None:
    rows = night.rows(61_000)
    with run.step("rate usage"):
        run.work(rows / 32, read=rows)
    with run.step("validate"):
        rejected = round(rows * (0.071 if night.ago == 0 else night.chance.uniform(0.006, 0.008)))
        run.work(rows / 150, read=rows)
        run.meter("rejected", rejected, reference="read", bands=REJECTED_BANDS)
        run.log("warning", f"{rejected} invoices have no VAT number")
    with run.step("post invoices"):
        numbers = [123] * (night.ago in (2, 9, 17)) + night.chance.sample(range(124, 2000), 25)
        for number in numbers:
            run.summary(
                "invoice_updates", id=number, total=round(night.chance.uniform(9, 900), 2), state="posted"
            )
        if night.ago == 9:
            run.fail("the ledger is closed for period 12")
        run.work(rows / 70, written=rows - rejected)


def sync_crm(night: Night, run: Writer) -> None:
    with run.step("fetch contacts"):
        if night.ago > 0 and night.chance.random() < 0.07:
            run.work(30)
            run.fail(f"HTTP 503 from the CRM after 3 tries (request {night.chance.getrandbits(48):012x})")
        run.work(380, read=night.rows(2400))
    with run.step("upsert"):
        run.work(150, written=night.rows(2400))


def score_churn(night: Night, run: Writer) -> None:
    with run.step("build features"):
        run.work(night.rows(38_000) / 20, read=night.rows(38_000))
    with run.step("predict"):
        run.work(night.rows(38_000) / 36, written=night.rows(38_000))


def export_reports(night: Night, run: Writer) -> None:
    with run.step("render"):
        run.work(1100, written=night.rows(140))
    with run.step("upload"):
        if night.ago in (4, 5, 19):
            run.fail(f"no space left on /exports/{night.start:%Y-%m-%d}")
        run.work(260)


def generate(now: datetime) -> Iterator[Message]:
    """The last night has just ended, whatever the time is."""
    last = (now - timedelta(hours=6.5)).replace(minute=0, second=0, microsecond=0)
    for ago in range(NIGHTS):
        night = Night(ago, last - timedelta(days=ago))
        night.run(0.25, "sales", "hop", extract_orders)
        for hour in range(0, 7, 2 if night.is_quiet else 1):
            night.run(hour, "crm", "custom", sync_crm)
        night.run(1.75, "sales", "talend", load_warehouse)
        night.run(3, "billing", "talend", bill_customers)
        night.run(4.25, "crm", "openlineage", score_churn)
        night.run(5.75, "sales", "custom", export_reports)
        yield from night.messages


if __name__ == "__main__":
    senders.connect(Settings.load()).send(
        [
            senders.KeyedMessage(message.run.id, payload)
            for message in generate(datetime.now().astimezone())
            for payload in encode_within_limit(message, "json")
        ]
    )
