import sys
from typing import Any

import click

from runmeter_cli import api_client
from runmeter_cli.output import format_option, local_time, print_rows, printable
from runmeter_common.formatting import dead_letters_text, duration_text, short_id
from runmeter_common.http_client import ServerError

_FIELDS = (
    "id",
    "kind",
    "project",
    "job",
    "context",
    "run_id",
    "summary",
    "occurrences",
    "opened_at",
    "last_at",
)


@click.command()
@format_option
def command(output_format: str) -> None:
    """Show the open incidents, the dead letters and how fresh the data is. Exits 1 on an incident."""
    try:
        incidents = api_client.query("open_incidents")
        notes = _notes() if output_format == "table" else []
    except ServerError as error:
        if error.status is not None and error.status < 500:
            raise
        summary = f"nothing is being checked: {error}"
        incidents = [
            dict.fromkeys(_FIELDS) | {"id": "lag", "kind": "lag", "summary": summary, "occurrences": 1}
        ]
        notes = [] if error.status else ["Start it with `runmeter up`, or set RUNMETER_URL."]
    if output_format != "table":
        print_rows(incidents, output_format, "Nothing needs attention.")
    elif incidents:
        print_rows(list(map(_line, incidents)), output_format)
        click.secho(f"\n{len(incidents)} to look at.", fg="red", bold=True)
    else:
        click.secho("Nothing needs attention.", fg="green", bold=True)
    for note in notes if output_format == "table" else ():
        click.echo(note)
    sys.exit(1 if incidents else 0)


def _line(incident: dict[str, Any]) -> dict[str, Any]:
    job = "/".join(filter(None, (incident["project"], incident["job"])))
    return {
        "incident": incident["id"],
        "kind": incident["kind"],
        "job": f"{job} ({incident['context']})" if incident["context"] else job,
        "last": local_time(incident["last_at"], "minutes"),
        "times": incident["occurrences"],
        "run": short_id(incident["run_id"]) if incident["run_id"] else "",
        "cause": incident["summary"],
    }


def _notes() -> list[str]:
    dead_letters = printable(dead_letters_text(api_client.query("dead_letter_summary")[0]))
    return [*filter(None, [dead_letters]), *_freshness_notes(api_client.query("freshness")[0])]


def _freshness_notes(freshness: dict[str, Any]) -> list[str]:
    behind = duration_text(1000 * freshness["lag_s"])
    notes = [
        f"Checked through {local_time(freshness['through'])}, {behind} ago."
        if freshness["through"]
        else "Lost and missed runs are judged from a minute after the first start.",
        f"Last event stored at {local_time(freshness['last_stored_at'])}."
        if freshness["last_stored_at"]
        else "No event has been stored yet.",
    ]
    if learning := freshness["jobs_learning"]:
        jobs = "1 job has" if learning == 1 else f"{learning:,} jobs have"
        notes.append(f"{jobs} too little history to judge rows and duration.")
    return notes
