"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.delete_tombstoned import *
from runmeter_warehouse.maintenance.tombstones import write_tombstones as write_tombstones
