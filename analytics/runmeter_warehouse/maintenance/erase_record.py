"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.tombstone_record import *
