"""Search a whole store for a text: every column of every table, and every file."""

import struct
from contextlib import suppress

import pyarrow as pa

_CODECS = {0x82: "lz4_raw", 0x90: "zstd"}
_FRAME = struct.Struct("<16xBII")  # a checksum, the codec, and the sizes with this header and unpacked


def columns_with(rows, text):
    """As `table.column`. `rows` runs a query."""
    tables = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'"
    searches = []
    for table, columns in rows(f"""
        SELECT table, groupArray(name) FROM system.columns
        WHERE database = currentDatabase() AND table IN ({tables}) AND default_kind != 'EPHEMERAL'
        GROUP BY table"""):
        names = [f"{table}.{name}" for name in columns]
        values = ", ".join(f"toString(`{name}`)" for name in columns)
        holding = f"arrayFilter((_, text) -> ifNull(position(text, '{text}') > 0, 0), {names}, [{values}])"
        searches.append(f"SELECT DISTINCT arrayJoin({holding}) AS place FROM {table}")
    return {place for (place,) in rows(" UNION ALL ".join(searches))}


def files_with(folder, text):
    """Those that hold it as they stand, or in one of ClickHouse's compressed frames."""
    found = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):  # merges go on meanwhile
            content = path.read_bytes()
            if text.encode() in content + b"".join(_unpacked(content)):
                found.append(str(path.relative_to(folder)))
    return found


def _unpacked(content):
    start = 0
    while start + _FRAME.size <= len(content):
        codec, packed_size, size = _FRAME.unpack_from(content, start)
        end = start + 16 + packed_size
        if end > len(content) or packed_size < 9:
            return
        if codec in _CODECS:
            with suppress(OSError):  # a file that is not made of frames
                yield pa.decompress(content[start + _FRAME.size : end], size, _CODECS[codec], asbytes=True)
        start = end
