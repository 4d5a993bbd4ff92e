"""Grafana itself is not run: its macros and variables are expanded here as its plugin documents them."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import yaml

from deploy.grafana import generate
from tests.support.store import put
from tests.support.trees import EPOCH_S, log, record, run, step

FOLDER = Path(generate.__file__).parent
ODD = "it's C:\\in"
MACROS = {
    "$__fromTime_ms": f"fromUnixTimestamp64Milli({(EPOCH_S - 3600) * 1000})",
    "$__toTime_ms": f"fromUnixTimestamp64Milli({(EPOCH_S + 3600) * 1000})",
    "$__interval_s": "60",
}
CHOSEN = {
    "project": generate.ALL,
    "job": ODD,
    "text": ODD,
    "run": ODD,
    "object": "",
    "field": "id",
    "value": "123",
}


def test_the_dashboards_are_up_to_date():
    stored = {path.name: path.read_text() for path in generate.FOLDER.glob("*.json")}
    assert stored == generate.files(), "a query has changed: run `python deploy/grafana/generate.py`"


def test_provisioning_names_the_data_source_that_the_panels_use():
    [source] = yaml.safe_load((FOLDER / "provisioning/datasources/runmeter.yaml").read_text())["datasources"]
    [provider] = yaml.safe_load((FOLDER / "provisioning/dashboards/runmeter.yaml").read_text())["providers"]
    assert {"type": source["type"], "uid": source["uid"]} == generate.DATASOURCE
    assert {"host", "port", "defaultDatabase"} <= source["jsonData"].keys() and provider["type"] == "file"


def test_every_panel_and_variable_gives_rows(warehouse):
    parts = step("load", 0, 5, 10), log(ODD), record("invoices", {"id": 123})
    put(
        warehouse,
        run(ODD, *parts, status="failure", message=ODD, job=ODD, project="p"),
        run("kid", parent_id=ODD),
        b"{",
    )
    for path in generate.FOLDER.glob("*.json"):
        dashboard = json.loads(path.read_text())
        variables = {item["name"]: item for item in dashboard["templating"]["list"]}
        queries = {name: item["query"] for name, item in variables.items() if item["type"] == "query"}
        queries |= {panel["title"]: panel["targets"][0]["rawSql"] for panel in dashboard["panels"]}
        for title, sql in queries.items():
            expansions = MACROS | {
                f"${{{name}:percentencode}}": quote(CHOSEN[name], safe="") for name in variables
            }
            for written, meant in expansions.items():
                sql = sql.replace(written, meant)
            assert not re.search(r"\$[\w{]|\[\[\w+\]\]", sql), title
            with warehouse.client() as client:
                # Grafana's connection has none of runmeter's own settings.
                rows = client.query(sql, settings={"enable_materialized_cte": 0}).result_rows
            assert rows or title == "Needs attention", title
