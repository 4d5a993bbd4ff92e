"""What commands do with the spools that jobs have left in this home."""

import time
from contextlib import suppress
from pathlib import Path

from runmeter._delivery import kept_letters, segments
from runmeter._delivery.uploader import SegmentUploader
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import Settings
from runmeter_schemas.dead_letters import sanitize_dead_letter

_RETRY_PAUSES_S = (0.1, 0.2, 0.5, 1, 2, 4)


def of_home(settings: Settings) -> dict[Path, str]:
    """The folder and destination of each that this user may read."""
    spools = {}
    with suppress(OSError):
        for folder in sorted(segments.folder_for(settings).parent.iterdir()):
            with suppress(OSError):
                spools[folder] = (folder / segments.DESTINATION_FILE).read_text(errors="replace")
    return spools


def empty(settings: Settings) -> SegmentUploader:
    """Ship the spool of these settings, riding out brief trouble. An outage raises DeliveryError."""
    uploader = SegmentUploader(settings, segments.folder_for(settings))
    pauses = iter(_RETRY_PAUSES_S)
    while True:
        try:
            if waiting := segments.listing(uploader.folder):
                uploader.probe()
            paths = iter(waiting)
            while uploader.ship_others(paths):
                pauses = iter(_RETRY_PAUSES_S)
            break
        except DeliveryError as error:
            if not error.brief or not (pause := next(pauses, 0)):
                raise
            time.sleep(pause)
    with suppress(DeliveryError):  # they stay, and are shown
        uploader.ship_set_aside()
    return uploader


def describe_set_aside(spool: Path) -> str | None:
    """The dead letters that are kept on this host, with the cause of the newest."""
    folder, count, newest = kept_letters.folder_in(spool), 0, None
    for path in segments.listing(folder):
        if letters := kept_letters.read(path):
            count, newest = count + len(letters), letters[-1]
    if not newest:
        return None
    return (
        f"{count:,} dead letter(s) that the destination did not take are kept in {folder}. "
        f"`runmeter flush` offers them again. The newest: {sanitize_dead_letter(newest).reason}"
    )
