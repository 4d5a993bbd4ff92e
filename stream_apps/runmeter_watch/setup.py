"""Everything that `runmeter.toml` describes, checked and ready to use."""

from collections.abc import Iterator
from dataclasses import dataclass

from runmeter_common.settings import SettingError, Settings
from runmeter_watch.config import Config, Notify, Subscription, config_path, load_config
from runmeter_watch.delivery.destinations import Destination, File, Function, Topic, Webhook
from runmeter_watch.incidents.findings import OWN_TROUBLES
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
            wanted = incident.kind in audience.kinds and (
                incident.kind in OWN_TROUBLES or audience.wants(job)
            )
            if (destination := self.destinations[place]).resolves:
                # It may have been paged for one of the incidents that were merged into this one.
                wanted |= bool(incident.resolution and incident.merged_ids)
            elif incident.resolution:
                wanted &= destination.takes_good_news and incident.resolution != "merged"
            if wanted:
                yield place


def load_setup(settings: Settings) -> Setup:
    """Raises SettingError."""
    config = load_config(settings)
    try:
        destinations = [
            *(_notifier(settings, f"notify.{name}", given) for name, given in config.notify.items()),
            *(
                _subscriber(settings, f"subscriptions.{name}", given)
                for name, given in config.subscriptions.items()
            ),
        ]
    except SettingError as error:
        raise SettingError(f"{config_path(settings)}: {error}") from None
    served = settings.served_url_file
    own_url = served.read_text().strip() if served.exists() and not settings.get("URL") else settings.url
    return Setup(config, {one.place: one for one in destinations}, (config.url or own_url).rstrip("/"))


def _notifier(settings: Settings, place: str, given: Notify) -> Destination:
    from runmeter_watch.delivery.notifier import notifier  # Apprise is slow to import

    return notifier(settings, place, given)


def _subscriber(settings: Settings, place: str, given: Subscription) -> Destination:
    if given.database:
        from runmeter_watch.delivery.table import Table  # SQLAlchemy is slow to import

        return Table(settings, place, given)
    kind = Topic if given.kafka else File if given.file else Webhook if given.webhook else Function
    return kind(settings, place, given)
