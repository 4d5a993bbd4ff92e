"""Everything that `runmeter.toml` describes, checked and ready to use."""

from collections.abc import Iterator
from dataclasses import dataclass

from runmeter_common.settings import SettingError, Settings
from runmeter_watch.config import Config, Notify, Subscription, config_path, load_config
from runmeter_watch.delivery.destinations import Destination, File, Function, Topic, Webhook
from runmeter_watch.findings import SYSTEM_KINDS
from runmeter_watch.incidents.incident import Incident
from runmeter_watch.runs import Job


@dataclass(frozen=True)
class Setup:
    config: Config
    destinations: dict[str, Destination]  # by their place in the file, such as notify.oncall
    url: str  # for links

    def recipients(self, incident: Incident) -> Iterator[str]:
        """The destinations that are to hear how the incident now stands."""
        job = Job(incident.project, incident.job, incident.context)
        for name, audience in self.config.notify.items():
            place = f"notify.{name}"
            is_concerned = incident.kind in SYSTEM_KINDS or audience.wants(job)
            wanted = is_concerned and incident.kind in audience.kinds
            if (destination := self.destinations[place]).resolves:
                # It may have been paged for one of the incidents that were merged into this one.
                wanted |= bool(incident.resolution and incident.merged_ids)
            elif incident.resolution:
                wanted &= destination.takes_resolutions and incident.resolution != "merged"
            if wanted:
                yield place


def load_setup(settings: Settings) -> Setup:
    """Read the file and make its destinations, which connect to nothing yet. Raises SettingError."""
    config = load_config(settings)
    notify = {f"notify.{name}": table for name, table in config.notify.items()}
    tables = notify | {f"subscriptions.{name}": table for name, table in config.subscriptions.items()}
    try:
        destinations = {place: _destination(settings, place, table) for place, table in tables.items()}
    except SettingError as error:
        raise SettingError(f"{config_path(settings)}: {error}") from None
    served = settings.served_url_file
    own_url = served.read_text().strip() if served.exists() and not settings.url_is_set else settings.url
    return Setup(config, destinations, (config.url or own_url).rstrip("/"))


def _destination(settings: Settings, place: str, config: Notify | Subscription) -> Destination:
    if isinstance(config, Notify):
        from runmeter_watch.delivery.notifier import notifier  # Apprise is slow to import

        return notifier(settings, place, config)
    if config.database:
        from runmeter_watch.delivery.table import Table  # SQLAlchemy is slow to import

        return Table(settings, place, config)
    kind = Topic if config.kafka else File if config.file else Webhook if config.webhook else Function
    return kind(settings, place, config)
