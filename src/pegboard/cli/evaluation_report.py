"""Print how an evaluation went: each model's figures, and then each failure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pegboard.cli.terminal import one_line, plural, print_json, print_note, print_table
from pegboard.redaction.secrets import redact, redact_keeping_names
from pegboard.store.evaluations import percent
from pegboard.web import formatting, run_summary

if TYPE_CHECKING:
    from pegboard.store.evaluations import EvaluationRecord, ModelResult
    from pegboard.tools import Json


def print_report(evaluation: "EvaluationRecord", lines: "Sequence[list[Json]]", *, as_json: bool) -> None:
    """Print the report. `lines` has the lines of each model's runs."""
    results = list(zip(evaluation.models, lines, strict=True))
    if as_json:
        print_json(redact_keeping_names([_as_json(model, own) for model, own in results], None))
    else:
        print_table(("MODEL", "RIGHT", "SHARE", "TOKENS", "COST", "TIME", "EACH"), list(map(_cells, evaluation.models)))
        for model, own in results:
            for line in own:
                if not line["passed"]:
                    _print_failure(model.name, line, evaluation.repeat)
        print(flush=True)
    for model in evaluation.models:
        if missing := model.total - model.scored:
            why = model.error or "The evaluation was stopped."
            print_note(f"{model.name} has no result for {plural(missing, 'run')}. {why}", fg="red")
    finished = [model for model in evaluation.models if model.scored == model.total]
    if under := [model.name for model in finished if model.share < evaluation.min_pass]:
        print_note(f"Under the pass mark of {percent(evaluation.min_pass)}: {', '.join(under)}.", fg="red")
    print_note(f"Evaluation {evaluation.id} is under Evals in `pegboard ui`.")


def _as_json(model: "ModelResult", lines: "list[Json]") -> "Json":
    return {
        "model": model.name,
        "passed": model.passed,
        "total": model.total,
        "cost": model.used.cost and round(model.used.cost, 10),
        "tokens": model.used.input_tokens + model.used.output_tokens,
        "partial": model.used.uncounted > 0,
        "seconds": round(model.seconds, 3),
        "error": model.error,
        "cases": lines,
    }


def _cells(model: "ModelResult") -> list[str]:
    return [
        model.name,
        f"{model.passed:,} of {model.total:,}",
        percent(model.share),
        run_summary.tokens(model.used),
        run_summary.cost(model.used),
        formatting.duration(model.seconds if model.scored else None),
        formatting.duration(model.seconds / model.scored if model.scored else None),
    ]


def _print_failure(model: str, line: "Json", repeats: int) -> None:
    repeat = f", repeat {line['repeat']}" if repeats > 1 else ""
    details = [*line["reasons"], *([f"Answer: {line['answer']}"] if "answer" in line else [])]
    print("\n" + one_line(redact(f"✗ {model}, case {line['id']}{repeat}: {line['question']}"), 200))
    for detail in (*details, f"pegboard runs {line['run_id']}"):
        print("  " + one_line(redact(detail), 500))
