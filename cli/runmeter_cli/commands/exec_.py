from typing import Any

import click


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--job", metavar="NAME", help="The job's name. By default, that of the script or program.")
@click.option("--project", metavar="NAME")
@click.option("--context", metavar="NAME", help="Where it runs, such as prod.")
@click.option("--version", metavar="TEXT", help="The job's version.")
@click.option("--param", "params", metavar="NAME=VALUE", multiple=True, help="A parameter to record.")
@click.option(
    "--record",
    type=click.Choice(["auto", "all", "stderr", "none"]),
    default="auto",
    help="Which output to record. By default, stdout that goes to a file or pipe of its own is data, "
    "and only its directives are read.",
)
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    job: str | None, params: tuple[str, ...], record: Any, program: tuple[str, ...], **options: Any
) -> None:
    """Record any program as a run.

    Its input, output, signals and exit code pass through unchanged. It may print directives:

    \b
      ::runmeter step extract
      ::runmeter meter read 1200
      ::runmeter warning 3 files were late
    """
    from runmeter._exec.programs import execute

    named = {name: value for name, _, value in (param.partition("=") for param in params)}
    execute(program, job, record, params=named, **options)
