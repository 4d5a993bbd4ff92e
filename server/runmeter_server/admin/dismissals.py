"""Let a person close an incident that no later run will."""

from starlette.exceptions import HTTPException

from runmeter_warehouse import records
from runmeter_warehouse.connection import Warehouse


def dismiss(warehouse: Warehouse, ids: set[str]) -> dict[str, int]:
    if unknown := ids - {row["id"] for row in warehouse.query("open_incidents")}:
        raise HTTPException(
            404, f"no open incident has the id {min(unknown)!r}; `runmeter status` lists them"
        )
    if "lag" in ids:
        raise HTTPException(409, "the incident 'lag' lasts until a worker runs, and cannot be dismissed")
    records.write(warehouse, "dismissals", [{"id": incident_id} for incident_id in ids])
    return {"dismissed": len(ids)}
