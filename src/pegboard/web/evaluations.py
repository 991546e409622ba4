"""The pages of evaluations: their list, and one's grid of cases by models."""

from collections import defaultdict
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.store import Store
from pegboard.store.evaluations import percent
from pegboard.web.live import LivePage
from pegboard.web.render import no_content

EVALUATIONS_PER_PAGE = 50
CASES_PER_PAGE = 100


@dataclass(frozen=True)
class EvaluationPages:
    """What `pegboard eval` has recorded. An open page follows an evaluation that is under way."""

    store: Store

    def index(self, request: Request) -> Response:
        """List the evaluations, newest first and a page at a time."""
        number = _page_number(request)
        found = self.store.evaluations.list(limit=EVALUATIONS_PER_PAGE + 1, offset=(number - 1) * EVALUATIONS_PER_PAGE)
        page = LivePage(request, self.store, found)
        if page.is_current:
            return no_content()
        shown, has_more = found[:EVALUATIONS_PER_PAGE], len(found) > EVALUATIONS_PER_PAGE
        return page.render("evaluations.html", evaluations=shown, page=number, has_more=has_more, percent=percent)

    def grid(self, request: Request) -> Response:
        """Show each model's figures, and a page of cases: all of them, or with `?failed=1` those that a run failed."""
        id, stored = request.path_params["id"], self.store.evaluations
        if (evaluation := stored.get(id)) is None:
            raise HTTPException(404, f"There is no evaluation {id!r}. It may have been deleted for its age.")
        page = LivePage(request, self.store, evaluation)
        if page.is_current:
            return no_content()
        cases, failed = stored.cases(id), stored.failed_cases(id)
        number, only_failed = _page_number(request), bool(request.query_params.get("failed"))
        positions = failed if only_failed else range(len(cases))
        shown = positions[(number - 1) * CASES_PER_PAGE : number * CASES_PER_PAGE]
        cells = defaultdict(list)
        for score in stored.scores(id, list(shown)):
            cells[score.case, score.model].append(score)
        rows = [(cases[at], [cells[at, model] for model in range(len(evaluation.models))]) for at in shown]
        return page.render(
            "evaluation.html",
            evaluation=evaluation,
            rows=rows,
            failed=len(failed),
            only_failed=only_failed,
            page=number,
            has_more=len(positions) > number * CASES_PER_PAGE,
            percent=percent,
        )


def _page_number(request: Request) -> int:
    text = request.query_params.get("page", "")
    return max(int(text), 1) if text.isdecimal() and len(text) < 8 else 1
