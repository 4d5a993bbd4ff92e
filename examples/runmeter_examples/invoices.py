"""Generated invoices for the example jobs."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path


def write_invoices(path: Path, count: int) -> Path:
    """About one row in fifty has no amount."""
    chance = random.Random(7)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "customer", "issued", "total"])
        for number in range(1, count + 1):
            issued = date(2026, 12, 1) + timedelta(days=chance.randrange(31))
            total = "" if chance.random() < 0.02 else round(chance.lognormvariate(4, 1), 2)
            writer.writerow([number, f"C{chance.randrange(400):03}", issued, total])
    return path
