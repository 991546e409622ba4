"""`pegboard eval`: score models on a file of cases."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pegboard._text import closest, shorten
from pegboard.cli import options
from pegboard.cli.commands.batch import Encoding
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import plural, print_note
from pegboard.errors import ConfigError, PegboardError, StoreError

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent
    from pegboard.board import Board
    from pegboard.workers.cases import Case
    from pegboard.workers.evaluation import Evaluation


def evaluate(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines or CSV: question, expect, forbid, tools.")],
    model: Annotated[
        list[str] | None, Option("-m", "--model", metavar="MODEL", help="A model to score. Repeat it for more.")
    ] = None,
    repeat: Annotated[int, Option(min=1, max=1000, metavar="N", help="How often to ask each case.")] = 1,
    min_pass: Annotated[str, Option(metavar="SHARE", help="The pass mark, such as 0.9 or 90%.")] = "1",
    check: Annotated[list[str] | None, Option(metavar="FILE:FUNCTION", help="A check of your own on each run.")] = None,
    concurrency: Annotated[
        int | None,
        Option("-j", "--concurrency", min=1, max=10_000, metavar="N", help="Runs at once: 8, or 1 for a local model."),
    ] = None,
    encoding: Encoding = None,
    system: options.System = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    option: options.ModelOptions = None,
    max_steps: options.MaxSteps = 100,
    max_cost: options.MaxCost = None,
    allow: options.Allow = None,
    yes: options.Yes = False,
    config: options.Configs = None,
    client: options.Clients = None,
    server: options.Servers = None,
    toolkit: options.Toolkits = None,
    own_board: Annotated[
        str | None, Option("--board", metavar="FILE:FUNCTION", help="A function of yours that makes the board.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Score models on a file of cases.

    The exit status is 1 if any model is under the pass mark.
    """
    from pegboard.cli.evaluation_report import print_report
    from pegboard.cli.user_code import load_function, open_own_board
    from pegboard.redaction.secrets import redact
    from pegboard.workers.cases import read_cases
    from pegboard.workers.questions import Questions

    models = list(dict.fromkeys(model or [os.environ.get("PEGBOARD_MODEL") or "local"]))
    pass_mark, settings = _parse_share(min_pass), options.model_options(option)
    if own_board:
        options.reject_options(
            context, ("config", "client", "server", "toolkit"), "With --board, your function decides this."
        )
    with closing(Questions(file, encoding)) as questions:
        cases = read_cases(questions)
    checks = [load_function(reference, "--check") for reference in check or []]
    if not checks and (unchecked := sum(not case.has_checks for case in cases)):
        print_note(f"Any answer passes {plural(unchecked, 'case')} with no expect, forbid or tools.", fg="yellow")

    from langgraph.checkpoint.memory import InMemorySaver

    from pegboard.workers.evaluation import Evaluation

    def agent_for(name: str) -> "Agent":
        limits = temperature, max_tokens, max_steps, max_cost
        agent = make_agent(board, name, system, *limits, model_options=settings, pause=False)
        agent.checkpointer = InMemorySaver()  # In the store, these threads would bury the user's conversations.
        return agent

    allowed = options.allow_patterns(allow, yes)
    with (
        open_own_board(own_board, allowed)
        if own_board
        else open_board(config, client, server, toolkit, trace=True, allow=allowed)
    ) as board:
        # A mistake in any model's name or settings is found before the first has cost anything. A local model is
        # loaded only for its turn, unless `--max-cost` will refuse it.
        ready = {name: agent_for(name) for name in models if max_cost is not None or not _is_local(name)}
        _check_tools(board, cases)
        store = board.durable_store().evaluations
        titles = [{"id": case.question.id, "question": shorten(redact(case.question.text), 300)} for case in cases]
        id = store.start(str(file), models, titles, repeat=repeat, min_pass=pass_mark)
        evaluation = Evaluation(id, store, cases, repeat, checks)
        errors: dict[str, str] = {}
        try:
            _run_models(evaluation, models, lambda name: ready.get(name) or agent_for(name), concurrency, errors)
        finally:  # After Ctrl-C too, since what was done has been paid for.
            store.end(id, [errors.get(name) for name in models])
            record = store.get(id)
            assert record
            print_report(record, [evaluation.lines(index) for index in range(len(models))], as_json=as_json)
    raise typer.Exit(1 if errors or any(each.share < pass_mark for each in record.models) else 0)


def _run_models(
    evaluation: "Evaluation",
    models: Sequence[str],
    agent_for: "Callable[[str], Agent]",
    concurrency: int | None,
    errors: dict[str, str],
) -> None:
    """Score one model after another. What stops a model goes into `errors`, and the next one still has its turn."""
    import asyncio

    from tqdm import tqdm

    from pegboard.workers.jobs import describe_failure

    total = len(evaluation.cases) * evaluation.repeat
    with asyncio.Runner() as loop:
        for index, name in enumerate(models):
            # A local model answers one request at a time, so more runs would only add their waits to its time.
            at_once = concurrency or (1 if _is_local(name) else 8)
            try:
                with tqdm(desc=name, total=total, unit=" runs", disable=None, leave=False) as bar:
                    loop.run(evaluation.run(index, agent_for(name), at_once, bar.update))
            except StoreError:
                raise
            except PegboardError as error:
                errors[name] = describe_failure(error)


def _check_tools(board: "Board", cases: "Sequence[Case]") -> None:
    """Raise `ConfigError` if a case wants a tool that the board lacks, since every model would be blamed for that."""
    from pegboard.board import meta_tools

    with watch_servers(board):
        names = {tool.name for tool in board.list_tools()}
    own = {*meta_tools.RESERVED, meta_tools.RUN_CODE.name, meta_tools.READ_RESOURCE.name}
    for case in cases:
        for name in case.tools or ():
            if name not in names and name not in own:
                near = next((each for each in sorted(names) if each.endswith(f"__{name}")), None) or closest(
                    name, names
                )
                hint = f"Did you mean {near}?" if near else "`pegboard tools` lists them."
                raise ConfigError(f"Case {case.question.id} wants the tool {name!r}, which is not on the board. {hint}")


def _is_local(model: str) -> bool:
    return model.partition(":")[0].strip().lower() == "local"


def _parse_share(text: str) -> float:
    try:
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise typer.BadParameter("Give a share from 0 to 1, such as 0.9, or 90%.", param_hint="--min-pass")
    return round(share, 10)
