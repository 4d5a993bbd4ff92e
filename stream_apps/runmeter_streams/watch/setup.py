"""Everything that `runmeter.toml` describes, checked and ready to use."""

from dataclasses import dataclass

from runmeter.settings import SettingError, Settings
from runmeter_streams.watch.config import Config, Subscription, config_path, load_config
from runmeter_streams.watch.destinations import Destination, File, Function, Notifier, Topic, Webhook


@dataclass(frozen=True)
class Setup:
    config: Config
    destinations: dict[str, Destination]  # by their place in the file, such as notify.oncall
    url: str  # for links


def load_setup(settings: Settings) -> Setup:
    """Raises SettingError."""
    config = load_config(settings)
    try:
        destinations = [
            *(Notifier(settings, f"notify.{name}", given) for name, given in config.notify.items()),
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


def _subscriber(settings: Settings, place: str, given: Subscription) -> Destination:
    if given.database:
        from runmeter_streams.watch.table import Table  # SQLAlchemy is slow to import

        return Table(settings, place, given)
    kind = Topic if given.kafka else File if given.file else Webhook if given.webhook else Function
    return kind(settings, place, given)
