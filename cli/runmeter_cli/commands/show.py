from collections.abc import Iterator

import click

from runmeter_cli import api_client
from runmeter_cli.api_client import Row
from runmeter_cli.output import format_option, local_time, print_rows, printable
from runmeter_common.formatting import (
    STATUS_ICONS,
    completeness,
    duration_text,
    meter_text,
    one_line,
    outcome,
    short_id,
)

COLOURS = {"success": "green", "failure": "red", "lost": "magenta", "stopped": "yellow", "running": "blue"}
CSV_COLUMNS = ("kind", "depth", "run_id", "step", "name", "status", "started_at", "duration_ms", "message")


@click.command()
@click.argument("run")
@click.option("--all", "whole", is_flag=True, help="Leave nothing out of a large tree.")
@format_option
def command(run: str, whole: bool, output_format: str) -> None:
    """Show a run's steps and child runs, with their durations and meters.

    RUN is a run's id or its first characters, or a job's name for its newest run.
    """
    nodes = api_client.get("tree", run=run, all=1 if whole or output_format != "table" else None)
    if output_format == "csv":
        nodes = [{name: node.get(name) for name in CSV_COLUMNS} for node in nodes]
    if output_format != "table":
        return print_rows(nodes, output_format)
    return click.echo("\n".join([*_heading(nodes[0]), "", *_tree(nodes), *_root_cause(nodes)]))


def _heading(run: Row) -> Iterator[str]:
    yield click.style(printable(f"{run['name']}  {run['run_id']}"), bold=True)
    place = [run["project"], run["context"], run["source"], run["host"]]
    facts = [local_time(run["started_at"]), *place, completeness(run)]
    yield printable(" · ".join(filter(None, facts)))
    if run["parent_id"]:
        yield printable(f"Started by {run['parent_id']}")
    if last := api_client.query("run_journal", run_id=run["run_id"], limit=1):
        yield printable(
            f"Journal: up to entry {last[0]['entry']:,} (runmeter journal {short_id(run['run_id'])})"
        )
    if run["attempts"]:
        chain = (f"{short_id(attempt['run_id'])} {attempt['status']}" for attempt in run["attempts"])
        yield printable(f"Attempts: {' → '.join(chain)}")


def _tree(nodes: list[Row]) -> Iterator[str]:
    names = [branch + printable(_name(node)) for branch, node in zip(_branches(nodes), nodes, strict=True)]
    width = min(60, max(map(len, names)))
    statuses = [f"{STATUS_ICONS[node['status']]} {outcome(node)}" if node["status"] else "" for node in nodes]
    status_width = max(map(len, statuses))
    for name, status, node in zip(names, statuses, nodes, strict=True):
        notes = [meter_text(meter) for meter in node["meters"]]
        if node["left_out"]:
            notes.append(f"{node['left_out']:,} more steps or child runs (see --all)")
        shown = click.style(status, fg=COLOURS.get(node["status"])) + " " * (status_width - len(status))
        duration = duration_text(node["duration_ms"])
        yield f"{name:<{width}}  {shown}  {duration:>11}  {printable(' · '.join(notes))}".rstrip()
    if any(node["folded"] for node in nodes):
        yield "For the steps and meters of the child runs that succeeded, add --all."


def _name(node: Row) -> str:
    name = one_line(node["name"])
    if node["kind"] == "run" and node["depth"]:
        return f"{name} [{short_id(node['run_id'])}]"
    reused = f", {node['reused']:,} reused" if node.get("reused") else ""
    return f"{name} ({node['executions']:,} times{reused})" if node.get("executions", 1) > 1 else name


def _branches(nodes: list[Row]) -> list[str]:
    """The lines that join each node to its parent, worked out from the bottom up."""
    branches = []
    continued: set[int] = set()
    for depth in (node["depth"] for node in reversed(nodes)):
        trunk = "".join("│  " if level in continued else "   " for level in range(1, depth))
        branches.append(trunk + ("├─ " if depth in continued else "└─ ") if depth else "")
        continued = {level for level in continued if level < depth} | {depth}
    return branches[::-1]


def _root_cause(nodes: list[Row]) -> Iterator[str]:
    cause = next((node for node in nodes if node["root_cause"]), None)
    if cause:
        yield ""
        yield click.style("Root cause: ", bold=True) + printable(f"{cause['name']}: {cause['root_cause']}")
        yield printable(f"Its log: runmeter logs {short_id(cause['run_id'])}")
    elif nodes[0]["message"]:
        yield f"\n{printable(nodes[0]['message'])}"
