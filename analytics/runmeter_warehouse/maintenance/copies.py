"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.record_copies import *
