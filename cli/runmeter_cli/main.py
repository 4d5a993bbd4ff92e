import importlib
import pkgutil
from typing import Any

import click

from runmeter_cli import commands
from runmeter_common.extras import MissingExtra
from runmeter_common.http_client import ServerError
from runmeter_common.senders import DeliveryError
from runmeter_common.settings import SettingError

# Any other command is listed under "Maintain".
SECTIONS = {
    "Serve": ("up", "serve", "worker"),
    "Record": ("exec", "import", "flush"),
    "Ask": ("status", "runs", "show", "logs", "search", "changes", "explain", "sql", "open"),
    "Act": ("journal", "replay", "dismiss", "watch"),
}


class Commands(click.Group):
    """Loads only the command that is asked for, and reports expected failures in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (module := self._modules().get(cmd_name)):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{module}").command
        command.name = cmd_name
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self._modules() and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if close := get_close_matches(args[0], self._modules(), n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = sorted(set(self._modules()).difference(*SECTIONS.values()))
        width = max(map(len, self._modules()))
        for title, names in {**SECTIONS, "Maintain": others}.items():
            found = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), command.get_short_help_str(200))
                        for name, command in found
                        if command
                    ]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ServerError as error:
            hint = "" if error.status else ". Start it with `runmeter up`, or set RUNMETER_URL."
            raise click.ClickException(f"{error}{hint}") from error
        except (SettingError, DeliveryError) as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            extra = "import" if ctx.invoked_subcommand == "import" else "server"
            raise click.ClickException(str(MissingExtra(f"{error}. This command", extra))) from error

    @staticmethod
    def _modules() -> dict[str, str]:
        names = (module.name for module in pkgutil.iter_modules(commands.__path__))
        return {name.rstrip("_").replace("_", "-"): name for name in names}


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="runmeter")
def main() -> None:
    """One record of every job run: what ran, what failed and why, and how many rows flowed."""
