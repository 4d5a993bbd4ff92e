"""Run the named queries for a page or an API request, within its memory budget."""

from collections.abc import Iterable, Mapping
from typing import Any

from runmeter_warehouse import catalog
from runmeter_warehouse.connection import Row, Warehouse
from runmeter_warehouse.errors import NotFound, ParameterError
from runmeter_warehouse.reading.memory_budget import MemoryBudget
from runmeter_warehouse.tables import parameter_lists


class Rows(list[Row]):
    """An answer that remembers its question, so that a panel can show its SQL or export it."""

    def __init__(self, rows: Iterable[Row], name: str, parameters: Mapping[str, Any]) -> None:
        super().__init__(rows)
        self.name = name
        self.parameters = parameters


class Reader:
    def __init__(self, warehouse: Warehouse, budget: MemoryBudget | None = None) -> None:
        self.warehouse = warehouse
        self.budget = budget or MemoryBudget()

    def query(self, name: str, /, **given: Any) -> Rows:
        parameters = catalog.complete(name, given)
        limits = self.budget.limits(self.warehouse.embedded)
        with self.budget.querying(), self.warehouse.client() as client:
            answer = client.query(catalog.named_query(name), parameters, settings=limits)
            cells = list(answer.result_columns)
            text = sum(len(cell) for column in cells for cell in column if type(cell) is str)
            self.budget.spend(sum(map(len, cells)), text)
        rows = (dict(zip(answer.column_names, row, strict=True)) for row in zip(*cells, strict=True))
        return Rows(rows, name, parameters)

    def query_by_ids(self, name: str, values: Iterable[str], parameter: str = "run_ids") -> Rows:
        """Run a query for any number of run ids, or aliases. With none, it is not run."""
        batches = list(parameter_lists(values))
        rows = (row for batch in batches for row in self.query(name, **{parameter: batch}))
        return Rows(rows, name, {parameter: batches[0] if batches else []})

    def find_run(self, text: str) -> str:
        """The id of the one run that `text` names: in full, by its job, by its tool's id, or by its start.

        Raises NotFound if there is none, and ParameterError if there are several.
        """
        ids: list[str] = [row["run_id"] for row in self._named(text)] if text else []
        if not ids:
            raise NotFound(f"no run has an id that starts with {text!r}, and no job has that name")
        if len(ids) > 1 and ids[0] != text:
            raise ParameterError(f"{text!r} could be any of several runs, such as {', '.join(ids)}")
        return ids[0]

    def _named(self, text: str) -> Rows:
        """A whole name wins over the start of one."""
        started = self.query("runs_by_prefix", prefix=text)
        if started and started[0]["run_id"] == text:
            return started
        newest = self.query("run_list", job=text, limit=1)
        return newest or self.query("runs_by_source_id", source_id=text) or started
