from typing import TYPE_CHECKING, get_args

import click

from runmeter_common.settings import Scope, Settings

if TYPE_CHECKING:
    from runmeter_server.tokens import Tokens

scope_argument = click.argument("scope", type=click.Choice(get_args(Scope)))


@click.group()
def command() -> None:
    """Show and rotate the server's tokens. Run it on the server's account."""


@command.command()
@scope_argument
def show(scope: Scope) -> None:
    """Print the newest token."""
    click.echo(_tokens().of(scope)[0])


@command.command()
@scope_argument
def rotate(scope: Scope) -> None:
    """Make and print a new token. The old one works until you retire it."""
    click.echo(_tokens().rotate(scope))
    click.echo(f"Once its users have it, run `runmeter tokens retire {scope}`.", err=True)


@command.command()
@scope_argument
def retire(scope: Scope) -> None:
    """Stop accepting all but the newest token."""
    click.echo(f"Retired {_tokens().retire(scope)} token(s).")


def _tokens() -> "Tokens":
    from runmeter_server.tokens import Tokens

    return Tokens(Settings.load())
