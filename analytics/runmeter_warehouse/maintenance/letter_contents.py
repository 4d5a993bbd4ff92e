"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.payload_search import *
