"""A job that fails part of the way through: its feed repeats an e-mail address."""

import sqlite3
from contextlib import closing

import runmeter

PAGE = 500


def fetch_page(number: int) -> list[tuple[int, str]]:
    """Generated customers. The 1,701st has the address of the first."""
    return [(n, f"customer{n % 1700}@example.com") for n in range(number * PAGE, (number + 1) * PAGE)]


def main() -> None:
    with (
        runmeter.run("sync_customers", project="crm", context="demo") as run,
        closing(sqlite3.connect(":memory:")) as database,
    ):
        database.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT UNIQUE)")
        for number in range(5):
            with run.step("fetch") as step:
                customers = fetch_page(number)
                step.meter("read").add(len(customers))
            with run.step("store") as step, database:
                step.log.info("storing page %d", number + 1)
                database.executemany("INSERT INTO customers VALUES (?, ?)", customers)
                step.meter("written", reference="read").add(len(customers))


if __name__ == "__main__":
    main()
