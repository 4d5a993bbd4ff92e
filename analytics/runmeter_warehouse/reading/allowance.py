"""Former names."""

# ruff: noqa
from runmeter_warehouse.reading.memory_budget import *

within_allowance = within_budget
