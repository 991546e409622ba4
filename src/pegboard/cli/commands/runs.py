"""`pegboard runs`: list the recorded runs, add up what they used, or show one."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from pegboard._text import closest
from pegboard.cli.options import AsJson
from pegboard.cli.terminal import one_line, plural, print_json, print_note, print_result, print_table
from pegboard.errors import ConfigError, PegboardError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.store import RunRecord, Store

_NO_RUNS = "There are no runs yet. Try: pegboard ask 'What is 17 * 23?'"


def runs(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run's id, its start, or 'last'.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="Words of a question, answer, error or name.")] = None,
    status: Annotated[str | None, Option("--status", metavar="STATUS", help="ok, error, waiting, ...")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="An age such as 2h or 7d, or a date.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The same. A date includes that day.")] = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Runs of this thread.")] = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Runs that called this tool.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Runs with this model.")] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Runs of this user.")] = None,
    failed_call: Annotated[bool, Option("--failed-call", help="Runs that have a failed call.")] = False,
    by: Annotated[str | None, Option(metavar="WHAT", help="Add up spend by day, model, user or thread.")] = None,
    limit: Annotated[int, Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 20,
    full: Annotated[bool, Option("--full", help="Show a run's arguments and results whole.")] = False,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write a run's images and long results here.")] = None,
    case: Annotated[bool, Option("--case", help="Print a run as a line for `pegboard eval`.")] = False,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first, or show one as a tree."""
    from pegboard.store import Store
    from pegboard.store.traces import GROUPINGS, STATUSES

    _check_choice(status, STATUSES, "--status")
    _check_choice(by, GROUPINGS, "--by")
    if by and id is not None:
        raise typer.BadParameter("It adds up many runs, so give no id.", param_hint="--by")
    if (save or case) and id is None:
        raise typer.BadParameter("Give a run's id, or 'last'.", param_hint="--save" if save else "--case")
    given = {"search": search, "status": status, "thread": thread, "tool": tool, "model": model, "user": user}
    times = {
        "since": _parse_time(since, formatting.parse_since, "--since"),
        "until": _parse_time(until, formatting.parse_until, "--until"),
    }
    all_filters = {**given, **times, "failed_call": failed_call or None}
    filters = {name: value for name, value in all_filters.items() if value is not None}

    with Store() as store:
        if by:
            _show_spend(store, by, filters, as_json)
        elif id is None:
            _show_list(store, filters, limit, as_json)
        elif case:
            _show_case(store, _find(store, id, filters))
        elif save:
            _save_attachments(store, _find(store, id, filters), save)
        else:
            _show_run(store, _find(store, id, filters), full, as_json)


def _show_list(store: "Store", filters: dict[str, Any], limit: int, as_json: bool) -> None:
    from pegboard.web import outline, run_summary

    def cells(run: "RunRecord") -> list[str]:
        calls = f"{len(run.tools)}{f' ({run.failed_calls} failed)' if run.failed_calls else ''}"
        figures = [formatting.duration(run_summary.elapsed(run)), calls, run_summary.tokens(run), run_summary.cost(run)]
        user = [one_line(run.user or "-", 40)] if has_users else []
        return [run.id, formatting.minute(run.started), run.status, *figures, *user, one_line(run.question, 200)]

    found = store.traces.list(**filters, limit=limit + 1)
    has_users = any(run.user for run in found[:limit])
    if as_json:
        print_json([outline.as_json(each) for each in found[:limit]])
    elif not found:
        print_note("No run matches." if filters else _NO_RUNS)
    else:
        header = ["RUN", "STARTED", "STATUS", "TIME", "CALLS", "TOKENS", "COST", *(["USER"] if has_users else [])]
        print_table([*header, "QUESTION"], [cells(each) for each in found[:limit]])
        if len(found) > limit:
            print_note("There are older runs. --limit shows more.")
        if "thread" in filters:
            totals = store.traces.totals(thread=filters["thread"])
            print_note(" · ".join([f"The whole thread: {plural(totals.runs, 'run')}", *run_summary.usage(totals)]))


def _show_spend(store: "Store", by: str, filters: dict[str, Any], as_json: bool) -> None:
    from pegboard.web import run_summary

    total, groups = store.traces.totals(**filters), store.traces.totals_by(by, **filters)[by]
    if as_json:
        print_json([{by: key, **asdict(used)} for key, used in groups.items()])
    elif not groups:
        print_note("No run matches." if filters else _NO_RUNS)
    else:
        rows = [
            (
                key or f"(no {by})",
                f"{used.runs:,}",
                f"{used.requests:,}",
                run_summary.tokens(used),
                run_summary.cost(used),
            )
            for key, used in [*groups.items(), ("(all)", total)]
        ]
        print_table((by.upper(), "RUNS", "REQUESTS", "TOKENS", "COST"), rows)
        if missing := run_summary.what_is_missing(total):
            print_note(missing)


def _show_run(store: "Store", run: "RunRecord", full: bool, as_json: bool) -> None:
    from pegboard.cli.run_tree import tree_lines
    from pegboard.web import outline

    if as_json:
        print_json(outline.as_json(run))
    else:
        print("\n".join(tree_lines(run, store.attachments.list([run.id]), full)), flush=True)


def _show_case(store: "Store", run: "RunRecord") -> None:
    from pegboard.workers.run_case import case_line

    print(case_line(run, store), flush=True)


def _save_attachments(store: "Store", run: "RunRecord", folder: Path) -> None:
    import mimetypes

    if not (attachments := store.attachments.list([run.id])):
        raise PegboardError(f"Run {run.id} has no image, file or long result that is still kept.")
    for each in attachments:
        if found := store.attachments.read(run.id, each.span_id, each.position):
            path = folder / f"{each.span_id}-{each.position}{mimetypes.guess_extension(each.media_type) or '.bin'}"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                path.write_bytes(found[1])
            except OSError as error:
                raise PegboardError(f"Cannot write {path}: {error.strerror}.") from error
            print_result(str(path))


def _find(store: "Store", id: str, filters: dict[str, Any]) -> "RunRecord":
    latest = store.traces.list(**filters, limit=1) if id == "last" else []
    if run := store.traces.get(latest[0].id if latest else id):
        return run
    missing = "such run" if id == "last" else f"run {id!r}"
    raise PegboardError(f"There is no {missing}. `pegboard runs` lists them.")


def _check_choice(value: str | None, choices: Collection[str], option: str) -> None:
    if value is not None and value not in choices:
        hint = f"Did you mean {near}?" if (near := closest(value, choices)) else f"Use one of: {', '.join(choices)}."
        raise typer.BadParameter(f"There is no such choice as {value!r}. {hint}", param_hint=option)


def _parse_time(text: str | None, parse: Callable[[str], float], option: str) -> float | None:
    try:
        return None if text is None else parse(text)
    except ConfigError as error:
        raise typer.BadParameter(str(error), param_hint=option) from error
