"""For `faust -A runmeter_server.worker worker`. Importing this opens the store that RUNMETER_* names."""

import atexit

from runmeter_common.settings import SettingError, Settings
from runmeter_server.services import Services
from runmeter_server.startup import prepare
from runmeter_warehouse.connection import Warehouse

settings = Settings.load()
if not settings.kafka:
    raise SettingError("a worker needs Kafka: set RUNMETER_KAFKA")
warehouse = Warehouse(settings)
atexit.register(warehouse.close)
prepare(settings, warehouse)
app = Services(settings, warehouse, worker=True, gateway=False)
