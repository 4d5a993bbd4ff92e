"""The entries of one call, whether of a task or of a nested run."""

from typing import Any

from runmeter._journal.entries import TOP, EntryType, RecordedCall
from runmeter._journal.matching import NEW, Call
from runmeter._journal.writer import JournalWriter
from runmeter._recording import failures
from runmeter._recording.steps import Step
from runmeter._recording.values import cut
from runmeter_schemas.events import Event
from runmeter_schemas.masking import mask


class JournaledStep(Step):
    journal: JournalWriter | None = None
    number = 0  # of its `start` entry
    scope = NEW  # its record, beneath which the calls that it makes are looked up


def enclosing(journal: JournalWriter, here: Step) -> tuple[int, int]:
    """The `start` entry and the record of the innermost task around a step."""
    step: Step | None = here
    while step:
        if isinstance(step, JournaledStep) and step.journal is journal:
            return step.number, step.scope
        if step.path and not step.outer:  # another process's step, of which only the path is known
            with journal:
                for entry in reversed(journal.in_flight.values()):
                    if not entry.run and f"{step.path}/".startswith(f"{entry.step}/"):
                        return entry.n, entry.record or NEW
        step = step.parent
    return TOP, TOP


def note(
    journal: JournalWriter, kind: EntryType, call: Call, record: RecordedCall | None, run: str | None = None
) -> int:
    """Append the entry that opens or reuses a call, and return its number."""
    fields = {name: value for name, value in call._asdict().items() if name != "scope"}
    return journal.append(kind, **fields, record=record.id if record else 0, run=run)


def failure(event: Event, error: BaseException | None) -> dict[str, Any]:
    trace = error and mask(failures.describe(error)["traceback"])
    return {"message": mask(cut(event.message or event.status or "", 8000)), "traceback": trace}


def close(
    journal: JournalWriter, number: int, event: Event, error: BaseException | None, **finish: Any
) -> None:
    """Append a call's last entry, and wait for the disk. `finish` holds the fields to write on success."""
    outcome = None if event.status == "success" else failure(event, error)
    with journal:
        if not (started := journal.in_flight.get(number)) or not number:
            return
        which: dict[str, Any] = {"call": number, "task": started.task, "step": started.step}
        if outcome:
            journal.append("error", **which, **outcome)
        else:
            journal.append("finish", **which, **finish)
    journal.sync()
