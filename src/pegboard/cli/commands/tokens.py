"""`pegboard tokens`: the bearer tokens of a team's gateway."""

from typing import Annotated

import typer

from pegboard._text import closest
from pegboard.cli.options import AsJson
from pegboard.cli.terminal import plural, print_json, print_note, print_result, print_table
from pegboard.errors import PegboardError
from pegboard.web import formatting

app = typer.Typer(rich_markup_mode=None)

User = Annotated[str, typer.Argument(metavar="USER", help="The person's name, as traces will show it.")]


@app.callback(invoke_without_command=True)
def tokens(context: typer.Context, as_json: AsJson = False) -> None:
    """List, add or revoke the tokens that `serve --http` takes."""
    if context.invoked_subcommand:
        return
    from pegboard.store import Store

    with Store() as store:
        found = store.tokens.list()
    if as_json:
        print_json([{"user": each.user, "groups": each.groups, "created": each.created} for each in found])
    elif found:
        rows = [(each.user, formatting.minute(each.created), ", ".join(each.groups) or "-") for each in found]
        print_table(("USER", "ADDED", "GROUPS"), rows)
    else:
        print_note("There are no tokens. Try: pegboard tokens add USER")


@app.command()
def add(
    user: User,
    group: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A group of the --access file.")] = None,
) -> None:
    """Print a new token for a user. It cannot be shown again."""
    from pegboard.store import Store

    if any("," in name for name in group or []):
        raise typer.BadParameter("Give it once for each group: --group eng --group ops.", param_hint="--group")
    with Store() as store:
        others = sum(each.user == user.strip() for each in store.tokens.list())
        print_result(store.tokens.add(user, group or []))
    if others:
        print_note(f"{user} also has {plural(others, 'earlier token')}, still valid with the same groups as before.")


@app.command()
def revoke(user: User) -> None:
    """Revoke all of a user's tokens."""
    from pegboard.store import Store

    with Store() as store:
        if not (revoked := store.tokens.revoke(user)):
            near = closest(user, [each.user for each in store.tokens.list()])
            hint = f"Did you mean {near!r}?" if near else "`pegboard tokens` lists them."
            raise PegboardError(f"{user!r} has no token in the store at {store}. {hint}")
    print_result(f"Revoked {plural(revoked, 'token')} of {user}.")
