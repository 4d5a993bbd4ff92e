"""What the next attempt inherits from a journal."""

from collections.abc import Hashable

from msgspec.structs import replace

from runmeter._journal.entries import TOP, Contents, JournalEntry, RecordedCall
from runmeter._journal.matching import call_key, is_named


def inherit(contents: Contents, before: int | None = None) -> list[RecordedCall]:
    """Every call that is known, parents first. With `before`, only what happened before that entry."""
    header, inherited, entries = contents
    if before is not None:
        entries = [entry for entry in entries if entry.n < before]
    calls = _calls(contents, entries)
    # Calls go by their entry's number here, and records that no call took by minus their id.
    successor = {entry.record: entry.n for entry in entries if entry.record}
    with_subtree = {entry.record for entry in entries if entry.type == "reused"}
    for record in inherited:
        if record.id not in successor and (before is None or record.parent in with_subtree):
            with_subtree.add(record.id)
            parent = successor.get(record.parent, -record.parent)
            spare = record.spare or is_named(record.task, header.rerun)
            calls[-record.id] = replace(record, parent=parent, spare=spare)
    numbers, records = {TOP: TOP}, list[RecordedCall]()
    for key, call in calls.items():
        if call.parent in numbers:
            numbers[key] = len(records) + 1
            records.append(replace(call, id=numbers[key], parent=numbers[call.parent]))
    return records


def _calls(contents: Contents, entries: list[JournalEntry]) -> dict[int, RecordedCall]:
    calls: dict[int, RecordedCall] = {}
    failed: dict[Hashable, int] = {}
    for entry in entries:
        if entry.type in ("start", "reused"):
            call = calls[entry.n] = RecordedCall(
                0, entry.task, entry.step, entry.parent, entry.args, entry.code, entry.uses, entry.run
            )
            if entry.type == "reused" and 0 < entry.record <= len(contents.records):
                call.result = contents.records[entry.record - 1].result
            # The job's own retry stands for the call that failed.
            if failed and (retried := failed.pop((call.parent, call_key(call.task, call.args)), None)):
                calls.pop(retried, None)
        elif (closed := calls.get(entry.call)) and not closed.run:
            if entry.type == "error":
                failed[closed.parent, call_key(closed.task, closed.args)] = entry.call
            elif entry.result:
                closed.result, closed.altered, closed.run = entry.result, entry.altered, contents.header.run
    return calls
