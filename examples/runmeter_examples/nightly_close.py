"""A run with child runs: each region closes in a process of its own, which finds its parent by itself."""

import csv
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import runmeter
from runmeter_examples.invoices import write_invoices

REGIONS = {"north": 30_000, "south": 12_000}


def close_all() -> None:
    with runmeter.run("nightly_close", project="finance", context="demo") as run:
        with run.step("close regions"):
            for region in REGIONS:
                subprocess.run([sys.executable, "-m", "runmeter_examples.nightly_close", region], check=True)
        with run.step("report") as step:
            step.log.info("closed %d regions", len(REGIONS))


def close_region(region: str, folder: Path) -> None:
    with runmeter.run(f"close_{region}", project="finance", context="demo") as run:
        path = write_invoices(folder / "invoices.csv", REGIONS[region])
        cents: Counter[str] = Counter()
        with run.step("total by customer") as step, path.open(newline="", encoding="utf-8") as file:
            for invoice in step.meter("read").track(csv.DictReader(file)):
                cents[invoice["customer"]] += round(100 * float(invoice["total"] or 0))
        with runmeter.run("write_statements", project="finance", context="demo") as statements:
            for customer, total in statements.meter("written").track(cents.items()):
                (folder / f"{customer}.txt").write_text(f"{total / 100:.2f}\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with tempfile.TemporaryDirectory() as folder:
            close_region(sys.argv[1], Path(folder))
    else:
        close_all()
