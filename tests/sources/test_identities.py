"""Stored rows keep their identities, or importing a file again after an upgrade would count it twice."""

import pytest

from runmeter_schemas.identity import content_id
from tests.sources import test_any_input
from tests.sources.support import (
    Collected,
    hop_text,
    job_log,
    json_lines,
    lineage,
    lines,
    log,
    meter,
    pipeline_row,
    transform,
)

ERROR = "no login to db://etl:hunter2@host with account_key: 4711, PWD={a b} or scott/tiger@orcl"
FAILED = hop_text((1, f"Read.0 - ERROR: {ERROR}"), (1, f"Read.0 - {ERROR}"))
INPUTS = {
    **{
        name: test_any_input.TEXTS[name].encode()
        for name in ("built-in", "hop csv", "hop console", "journal")
    },
    "a loop": lines(*[meter(40), meter(41, moment="2026-03-14 02:00:01")] * 3).encode(),
    "encodings": lines(log("coût 5 €")).encode("iso-8859-15") + lines(log("l\u2019œuvre")).encode("cp1252"),
    "redcap": json_lines(
        job_log({"paid": [{"id": 1}, {"é": "é" * 200_000}], "n": [2], "in": {"rows": [{}]}, "to": "x"}),
        job_log({"error_message": '{"bad":[{"k":1}]}'}, "ERROR"),
    ).encode(),
    "secrets in errors": json_lines(
        lineage("FAIL", facets={"errorMessage": {"message": ERROR, "stackTrace": ERROR}}),
        pipeline_row(pipelineErrorCount=1, pipelineLogging=FAILED, **transform()),
    ).encode(),
}
# As release 0.1.0 gave them.
DIGESTS = {
    "a loop": (6, "ee673eb8aaa5"),
    "built-in": (5, "efbd2b6d58ca"),
    "encodings": (2, "f61faf0a6aed"),
    "hop console": (54, "098dda7e346f"),
    "hop csv": (21, "6d4d1dcdf9e7"),
    "journal": (15, "0c62bcc32771"),
    "redcap": (15, "5ee524bba749"),
    "secrets in errors": (14, "b6c989346db9"),
}


def digest_of(path):
    messages = Collected(path).messages
    events = {(one.run.id, event.kind, event.seq, event.part) for one in messages for event in one.events}
    return len(events), content_id(*map(str, sorted(events)))[:12]


@pytest.mark.parametrize("name", INPUTS)
def test_identities_are_those_of_the_first_release(name, tmp_path):
    (path := tmp_path / "input").write_bytes(INPUTS[name])
    assert digest_of(path) == DIGESTS[name]
