"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.delete_from_watch import ErasureGuard


class Purges(ErasureGuard):
    heeded = ErasureGuard.checking
