"""Ask the named queries on a reader's behalf: within limits, and remembering what was asked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from starlette.exceptions import HTTPException

from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.sandbox import LIMITS

# A ClickHouse server takes 128 KiB in one parameter.
MAX_LIST_BYTES = 100_000
SHORT_ID = 8  # as lists print one


class Rows(list[Row]):
    """An answer that remembers its question, so that a panel can show its SQL or export it."""

    def __init__(self, rows: Iterable[Row], name: str, parameters: Mapping[str, Any]) -> None:
        super().__init__(rows)
        self.name = name
        self.parameters = parameters


class Reader:
    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse

    def ask(self, name: str, /, **given: Any) -> Rows:
        parameters = catalog.complete(name, given)
        with self.warehouse.client() as client:
            answer = client.query(catalog.named_query(name), parameters, settings=LIMITS)
            return Rows(answer.named_results(), name, parameters)

    def about(self, name: str, values: Iterable[str], parameter: str = "run_ids") -> Rows:
        """Ask about any number of runs, or aliases. None costs nothing."""
        batches = list(_batches(values))
        rows = (row for batch in batches for row in self.ask(name, **{parameter: batch}))
        return Rows(rows, name, {parameter: batches[0] if batches else []})

    def find_run(self, text: str) -> str:
        """The id of the one run that `text` names: in full, by its start, by its tool's id, or by its job."""
        ids: list[str] = [row["run_id"] for row in self._named(text)] if text else []
        if not ids:
            raise HTTPException(404, f"no run has an id that starts with {text!r}, and no job has that name")
        if len(ids) > 1 and ids[0] != text:
            raise HTTPException(400, f"{text!r} could be any of several runs, such as {', '.join(ids)}")
        return ids[0]

    def _named(self, text: str) -> Rows:
        found = self.ask("runs_by_prefix", prefix=text) or self.ask("runs_by_source_id", source_id=text)
        # A job called `db` or `feed` is more likely meant than an id that happens to start so.
        if found and (len(text) >= SHORT_ID or found[0]["run_id"] == text):
            return found
        return self.ask("run_list", job=text, limit=1) or found


def _batches(values: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for value in dict.fromkeys(values):
        size += (cost := len(value.encode()) + 4)
        if size > MAX_LIST_BYTES:
            yield batch
            batch, size = [], cost
        batch.append(value)
    if batch:
        yield batch
