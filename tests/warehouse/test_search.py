import pytest

from tests.support.store import put
from tests.support.trees import log, record, run

LINES = [
    "ConnectionTimeout: db-7.example",
    "ÉCHEC de l'écriture",
    "100% done_now",
    r"C:\in\file (1).csv",
    "a.c",
]


def test_search_finds_any_part_of_a_line_in_any_case_once(warehouse, reader):
    for _ in range(2):
        put(warehouse, run("r", *(log(line) for line in LINES)))
    for words, expected in [
        (["timeout"], [0]),
        (["7.EXAMPLE", "connection"], [0]),
        (["échec de l'É"], [1]),
        (["%"], [2]),
        (["_"], [2]),
        ([r"\in\file (1"], [3]),
        (["a.c"], [4]),
        (["timeout", "done"], []),
    ]:
        found = [line["message"] for line in reader.query("log_search", words=words)]
        assert found == [LINES[index] for index in expected], words


def test_search_pages_through_lines_that_share_a_time(warehouse, reader):
    put(warehouse, *(run(f"r{n}", log("one"), log("two"), log("three")) for n in range(3)))
    found, before = [], None
    while page := reader.query("log_search", before=before, limit=2):
        found += [(line["run_id"], line["message"]) for line in page]
        before = page[-1]["place"]
    assert len(found) == len(set(found)) == 9


def test_failures_are_grouped_without_their_ids_numbers_and_times(warehouse, reader):
    groups = [
        ["no row 17 at 2027-01-04T02:00:00Z", "no row 90210 at 2026-12-31 23:59:59.120+01:00"],
        [
            "job 0b5e7c1a-aaaa-4bbb-8ccc-abcdefabcdef died",
            "job deadbeefcafe died",
            "job 7f died",
            "job 0x1F died",
        ],
        ["locked since Mon Jan 4 02:00:00", "locked since Thu Dec 31 11:10:09"],
        ["cannot read sales_20270104.csv", "cannot read sales_20261231.csv"],
        ["cannot read stock_20270104.csv"],
        ["disk full"],
    ]
    messages = [message for group in groups for message in group]
    put(
        warehouse,
        *(run(f"r{n}", start=n, end=99, status="failure", message=one) for n, one in enumerate(messages)),
    )
    put(
        warehouse,
        run("talend", log("disk full", level="error"), start=50, end=60, status="failure"),
        run("fine"),
    )
    causes = reader.query("failure_causes")[::-1]
    assert [cause["runs"] for cause in causes] == [2, 4, 2, 2, 1, 2]
    assert (causes[-1]["last_seen_at"] - causes[-1]["first_seen_at"]).total_seconds() == 39


RECORDS = {
    "number": '{"id": 123, "total": 9.50}',
    "text": '{"ID":"123"}',
    "float": '{"id":123.0}',
    "nested": '{"invoice":{"id":123,"lines":[{"n":1}]}}',
    "list": '{"id":[7,123]}',
    "other field": '{"id":5,"customer":123}',
    "bare": "123",
    "longer": '{"id":1234,"also":"0123","near":123.5,"minus":-123,"tens":1230}',
    "in a text": r'{"note":"see \"id\": 123, above","123":1}',
    "escaped": r'{"name":"Ren\u00e9e \"R\" a\/b"}',
    "huge": '{"id":9007199254740993}',
}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (
            {"object": "Invoices", "field": "id", "value": "123"},
            {"number", "text", "float", "nested", "list"},
        ),
        ({"value": "123"}, {"number", "text", "float", "nested", "list", "other field", "bare"}),
        ({"field": "total", "value": "9.5"}, {"number"}),
        ({"field": "customer"}, {"other field"}),
        ({"value": 'Renée "R" a/b'}, {"escaped"}),
        ({"value": "9007199254740992"}, set()),
        ({"object": "invoice", "value": "123"}, set()),
    ],
)
def test_a_change_matches_on_its_whole_value(warehouse, reader, wanted, expected):
    put(warehouse, *(run(name, record("invoices", text)) for name, text in RECORDS.items()))
    assert {change["run_id"] for change in reader.query("change_search", **wanted)} == expected
