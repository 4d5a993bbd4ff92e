"""Former names."""

# ruff: noqa
from runmeter_warehouse.maintenance.tombstone_runs import *

bury_for_replacement = tombstone_for_replacement
