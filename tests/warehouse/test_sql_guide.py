import re
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
JOB = """
    import runmeter

    run = runmeter.start("{job}")
    with run.step("extract") as step:
        step.meter("read").add(12)
    run.summary(invoice_updates=[{{"id": 123}}, {{"id": 1234}}])
    run.failure("out of paper")
"""


def test_each_example_answers_its_question(server, unique):
    server.python(JOB.format(job=unique))
    examples = re.findall(r"```sql\n(.*?)```", GUIDE, re.DOTALL)
    answers = [
        [row for row in server.sql(query.replace("LIMIT 10", "")) if row["job"] == unique]
        for query in examples
    ]
    [failed], [changed], [read], [slow] = answers
    assert (failed["message"], changed["record"], read["rows"], slow["step"]) == (
        "out of paper",
        '{"id":123}',
        12,
        "extract",
    )


def test_every_column_of_the_public_views_is_described(server):
    for view in ("runs", "steps", "meters", "logs", "changes", "dead_letters"):
        assert [
            column["name"] for column in server.sql(f"DESCRIBE {view}") if f"`{column['name']}`" not in GUIDE
        ] == []
