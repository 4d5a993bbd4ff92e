"""A CSV file into SQLite: steps, meters, a warning, and a summary of the records that changed."""

import csv
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import runmeter
from runmeter_examples.invoices import write_invoices

QUALITY = {"poor": (0, 90), "fair": (90, 97), "good": (97, 100)}


def main(folder: Path) -> None:
    path = write_invoices(folder / "invoices.csv", 60_000)
    with runmeter.run("load_invoices", project="billing", context="demo") as run:
        with run.step("extract") as step, path.open(newline="", encoding="utf-8") as file:
            invoices = list(step.meter("read").track(csv.DictReader(file)))
            step.log.info("read %s", path.name)

        with run.step("validate") as step:
            valid = [invoice for invoice in invoices if invoice["total"]]
            step.meter("valid", reference="read", bands=QUALITY).add(len(valid))
            step.meter("rejected", reference="read").add(len(invoices) - len(valid))
            step.log.warning("%d invoices have no total", len(invoices) - len(valid))

        with run.step("load") as step, closing(sqlite3.connect(folder / "billing.db")) as database, database:
            database.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY, customer, issued, total REAL)")
            insert = "INSERT INTO invoices VALUES (:id, :customer, :issued, :total)"
            database.executemany(insert, step.meter("written").track(valid))
            discount = "UPDATE invoices SET total = round(total * 0.9, 2) WHERE id BETWEEN 120 AND 125"
            updated = database.execute(f"{discount} RETURNING id, total").fetchall()

        run.summary(invoice_updates=[{"id": number, "total": total} for number, total in updated])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
