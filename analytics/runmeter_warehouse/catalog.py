"""The named queries in `queries/`, which every interface shares."""

from functools import cache
from pathlib import Path

QUERIES = Path(__file__).with_name("queries")


@cache
def named_queries() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(QUERIES.glob("*.sql"))}


def named_query(name: str) -> str:
    return named_queries()[name]
