"""Write `dashboards/*.json` from the named queries. Run it after changing a query that a panel uses."""

import json
from pathlib import Path

from runmeter_warehouse import catalog

FOLDER = Path(__file__).with_name("dashboards")
DATASOURCE = {"type": "grafana-clickhouse-datasource", "uid": "runmeter"}
PLUGIN_VERSION = "4.20.0"
ALL = "__all__"
FORMATS = {"timeseries": 0, "table": 1}
COLOURS = {"success": "green", "failure": "red", "lost": "purple", "stopped": "orange", "running": "blue"}
RUN_LINK = {"title": "Show this run", "url": "/d/runmeter-run?var-run=${__value.text:percentencode}"}


def text_of(variable):
    """Grafana's quoting formats miss a backslash. Percent-encoding leaves nothing that needs quoting."""
    return f"decodeURLComponent('${{{variable}:percentencode}}')"


# What stands for each parameter. Any other is left blank.
VALUES = {
    "since": "$__fromTime_ms",
    "until": "$__toTime_ms",
    "interval_s": "$__interval_s",
    "limit": "200",
    "backwards": "true",
    "words": f"splitByWhitespace({text_of('text')})",
    "run_id": text_of("run"),
    "run_ids": f"[{text_of('run')}]",
    **{name: f"nullIf({text_of(name)}, '{ALL}')" for name in ("project", "job")},
    **{name: f"nullIf({text_of(name)}, '')" for name in ("object", "field", "value")},
}


def panel(title, query, *, kind="table", width=24, height=9, blank=()):
    def render(parameter, type_name):
        given = parameter in VALUES and parameter not in blank
        return VALUES[parameter] if given else catalog.literal(None, type_name)

    target = {
        "refId": "A",
        "datasource": DATASOURCE,
        "pluginVersion": PLUGIN_VERSION,
        "editorType": "sql",
        "queryType": kind,
        "format": FORMATS[kind],
        "rawSql": catalog.substitute(query, render),
    }
    return {
        "title": title,
        "description": catalog.question_of(query),
        "type": kind,
        "datasource": DATASOURCE,
        "gridPos": {"w": width, "h": height},
        "fieldConfig": stacked_outcomes() if kind == "timeseries" else readable_columns(),
        "targets": [target],
    }


def override(names, **properties):
    return {
        "matcher": {"id": "byRegexp", "options": f"^({names})$"},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def stacked_outcomes():
    return {
        "defaults": {"custom": {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}},
        "overrides": [
            override(name, color={"mode": "fixed", "fixedColor": one}) for name, one in COLOURS.items()
        ],
    }


def readable_columns():
    overrides = [
        override(".*_ms", unit="ms"),
        override("ratio|failure_rate", unit="percentunit"),
        override("run_id|last_run_id", links=[RUN_LINK]),
        override("place", **{"custom.hidden": True}),
    ]
    return {"defaults": {}, "overrides": overrides}


def choice(name):
    return {
        "name": name,
        "type": "query",
        "datasource": DATASOURCE,
        "query": f"SELECT arrayJoin({name}) FROM (\n{catalog.named_query('run_filters')})",
        "refresh": 1,
        "includeAll": True,
        "allValue": ALL,
        "current": {"text": "All", "value": "$__all"},
    }


def box(name):
    return {"name": name, "type": "textbox", "query": "", "current": {"text": "", "value": ""}}


def dashboard(name, title, variables, panels):
    x = y = 0
    for number, one in enumerate(panels, 1):
        one["id"] = number
        one["gridPos"] |= {"x": x, "y": y}
        if not (x := (x + one["gridPos"]["w"]) % 24):
            y += one["gridPos"]["h"]
    return {
        "uid": f"runmeter-{name}",
        "title": title,
        "tags": ["runmeter"],
        "schemaVersion": 41,
        "time": {"from": "now-7d", "to": "now"},
        "timezone": "browser",
        "templating": {"list": variables},
        "panels": panels,
    }


def files():
    """The text of each file, by its name."""
    dashboards = [
        dashboard(
            "overview",
            "Overview",
            [choice("project"), choice("job")],
            [
                panel("Needs attention", "open_incidents", width=16, height=7),
                panel("Freshness", "freshness", width=8, height=7),
                panel("Outcomes", "outcomes", kind="timeseries") | {"maxDataPoints": 100},
                panel("Runs", "run_list"),
                panel("All jobs", "jobs"),
            ],
        ),
        dashboard(
            "search",
            "Logs and changes",
            [choice("project"), choice("job"), *map(box, ("text", "object", "field", "value"))],
            [
                panel("Failures by cause", "failure_causes"),
                panel("Log lines", "log_search", blank=["run_ids"]),
                panel("Changes", "change_search"),
                panel("Dead letters", "recent_dead_letters"),
            ],
        ),
        dashboard(
            "run",
            "Run",
            [box("run")],
            [
                panel("Run", "run_details", height=4),
                panel("Steps", "run_steps", width=12),
                panel("Meters", "run_meters", width=12),
                panel("Child runs", "run_children"),
                panel("Log", "run_logs", blank=["until"]),
            ],
        ),
    ]
    return {f"{board['uid']}.json": json.dumps(board, indent=1) + "\n" for board in dashboards}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
