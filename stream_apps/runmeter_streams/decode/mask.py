"""Mask a decoded batch. Whole columns are searched for signs, and only the suspects are read in Python."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from polars import col

from runmeter_schemas.masking import MASKERS, SUSPECT_PATTERN, mask_pieces, mask_record, secrecy_within
from runmeter_streams.decode.batch import Batch

_IS_SUMMARY = col("kind") == "summary"
_RECORD = ["run_id", "emitter", "label", "part"]
# Equal for texts that differ only in numbers that stand alone and are as long. No rule reads their values.
_APART_FROM_NUMBERS = (
    col("text").str.replace_many(list("123456789"), ["0"] * 9).alias("layout"),
    col("text").str.replace_all(r"[ =#(][1-9][0-9]*(?-u:\b)", " ").alias("words"),
)

Changes = dict[int, str]  # masked texts, by row


def mask_batch(batch: Batch) -> None:
    """Each input that this changes is marked as rewritten. No event's identity changes."""
    batch.headers, headers = _changed(batch.headers, _in_columns(batch.headers))
    if batch.events["data"].count():
        changes = _in_columns(batch.events.with_columns(pl.when(~_IS_SUMMARY).then("data")))
        changes.setdefault("data", {}).update(_in_summaries(batch))
    else:
        changes = _in_columns(batch.events)
    batch.events, events = _changed(batch.events, changes)
    if headers or events:
        inputs = batch.events["input"]
        batch.rewritten.update(inputs[events], inputs.filter(batch.events["header_no"].is_in(headers)))


def suspect_inputs(payloads: Sequence[bytes]) -> list[int]:
    """Those whose bytes may hold a secret that decoding dropped, such as a member that JSON gave twice."""
    is_suspect = pc.match_substring_regex(pa.array(payloads, pa.large_binary()), SUSPECT_PATTERN)
    return list(pc.indices_nonzero(is_suspect).to_pylist())


def _in_columns(frame: pl.DataFrame) -> dict[str, Changes]:
    """They are searched as one, since each search has a cost of its own."""
    columns = [column for column in frame if column.name in MASKERS and column.null_count() < frame.height]
    changes: dict[str, Changes] = {column.name: {} for column in columns}
    if columns:
        texts = pl.concat(columns)
        for positions, alike in _suspects(texts, frame.height):
            name = columns[positions[0] // frame.height].name
            if MASKERS[name](alike[0]) != alike[0]:
                masked = {text: MASKERS[name](text) for text in set(alike)}
                changes[name].update(
                    zip((at % frame.height for at in positions), map(masked.__getitem__, alike), strict=True)
                )
    return changes


def _suspects(texts: pl.Series, height: int) -> Iterable[tuple[list[int], list[str]]]:
    """Their positions and texts, in groups of one column of which either all hold a secret or none does."""
    positions = texts.str.contains(SUSPECT_PATTERN).arg_true()
    if positions.is_empty():
        return ()
    suspects = pl.DataFrame({"position": positions, "text": texts[positions]})
    column = (col("position") // height).alias("column")
    groups = suspects.group_by(column, *_APART_FROM_NUMBERS).agg("position", "text")
    return zip(groups["position"].to_list(), groups["text"].to_list(), strict=True)


def _in_summaries(batch: Batch) -> Iterator[tuple[int, str]]:
    summaries = (
        batch.events.select("kind", "label", "data", "count", "part", "order", "seq", "header_no")
        .with_row_index("row")
        .filter(_IS_SUMMARY & col("data").is_not_null())
        .with_columns(col("label").fill_null(""))
    )
    has_secret_name = col("label").is_in(
        [name for name in summaries["label"].unique() if secrecy_within(name)]
    )
    records = summaries.filter(
        col("count").is_null(), has_secret_name | col("data").str.contains(SUSPECT_PATTERN)
    )
    for row, label, record in records.select("row", "label", "data").iter_rows():
        if (masked := mask_record(record, label)) != record:
            yield row, masked

    if summaries["count"].count():
        pieces = summaries.filter(col("count").is_not_null()).sort(pl.coalesce("order", "seq"), "data")
        pieces = pieces.with_columns(batch.headers.select("run_id", "emitter")[pieces["header_no"]])
        is_suspect = col("data").str.join().str.contains(SUSPECT_PATTERN).over(_RECORD)
        for record in pieces.filter(has_secret_name | is_suspect).partition_by(_RECORD):
            yield from _in_pieces(record)


def _in_pieces(record: pl.DataFrame) -> Iterator[tuple[int, str]]:
    """A secret may lie across two pieces, so they are read as one where all of them are in the batch."""
    label = record["label"][0]
    rows = record.select("seq", "data", "row").iter_rows()
    copies = [(text, [row for *_, row in same]) for (_, text), same in groupby(rows, lambda row: row[:2])]
    texts = [text for text, _ in copies]
    runs = [texts] if len(texts) == record["count"].max() else [[text] for text in texts]
    masked = [piece for run in runs for piece in mask_pieces(run, label)]
    for (text, numbers), piece in zip(copies, masked, strict=True):
        yield from ((row, piece) for row in numbers if piece != text)


def _changed(frame: pl.DataFrame, changes: dict[str, Changes]) -> tuple[pl.DataFrame, list[int]]:
    """The frame with the changes made, and the rows that they are in."""
    for name, texts in changes.items():
        if texts:
            frame = frame.with_columns(frame[name].scatter(list(texts), list(texts.values())))
    return frame, [row for texts in changes.values() for row in texts]
