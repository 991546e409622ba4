"""The pages of traced runs."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.errors import PegboardError
from pegboard.redaction.secrets import redact_json
from pegboard.store import RunRecord, Store
from pegboard.store.records import Totals
from pegboard.store.traces import STATUSES
from pegboard.web import transcript
from pegboard.web.files import file_response, files_by_span
from pegboard.web.formatting import parse_since, parse_until
from pegboard.web.live import LivePage
from pegboard.web.outline import as_json, breaks, extent, outline
from pegboard.web.render import no_content
from pegboard.web.run_summary import status_label
from pegboard.workers.run_case import case_line

PAGE_SIZE = 50
_TEXT_FILTERS = ("search", "status", "thread", "tool", "model", "user")
FILTERS = (*_TEXT_FILTERS, "since", "from", "until", "failed_call")


@dataclass(frozen=True)
class RunPages:
    """The list of runs, their spend, and the page of one run."""

    store: Store

    def index(self, request: Request) -> Response:
        """List the runs that match the query's filters, newest first and a page at a time."""
        page = LivePage(request, self.store)
        if page.is_current:
            return no_content()
        filters, before = _filters_of(request), request.query_params.get("before") or None
        found = self.store.traces.list(**_for_store(filters), before=before, limit=PAGE_SIZE + 1)
        # Runs are grouped by thread. A run with no thread is a group of its own, under a key that no thread can have.
        threads: dict[object, list[RunRecord]] = {}
        for run in found[:PAGE_SIZE]:
            threads.setdefault(run.thread or (run.id,), []).append(run)
        older = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
        return page.render(
            "runs.html",
            ticking=any(run.status == "running" for run in found),
            threads=list(threads.values()),
            totals=self.store.traces.thread_totals({run.thread for run in found if run.thread}),
            before=before,
            older=older,
            **self._filter_form(filters),
        )

    def spend(self, request: Request) -> Response:
        """Show what the runs that match the query's filters have used, by day, model and user."""
        filters = _filters_of(request)
        by = self.store.traces.totals_by("day", "model", "user", **_for_store(filters))
        total = sum(by["day"].values(), Totals())
        return LivePage(request, self.store).render("spend.html", by=by, total=total, **self._filter_form(filters))

    def run(self, request: Request) -> Response:
        """Show one run's waterfall and transcript, or with `?format=json`, download it."""
        page = LivePage(request, self.store)
        if page.is_current:
            return no_content()
        id = request.path_params["id"]
        if (run := self.store.traces.get(id)) is None:
            raise HTTPException(404, f"There is no run {id!r}. It may have been deleted for its age.")
        if request.query_params.get("format") == "json":
            name = re.sub(r"[^A-Za-z0-9-]", "_", run.id)
            headers = {"Content-Disposition": f'attachment; filename="run-{name}.json"'}
            return Response(json.dumps(redact_json(as_json(run)), indent=2), 200, headers, "application/json")
        rows, files = outline(run), files_by_span(self.store.attachments.list([run.id]))
        case = None
        with suppress(PegboardError):  # Not every run can be a case.
            case = None if run.status == "running" else case_line(run, self.store)
        return page.render(
            "run.html",
            case=case,
            ticking=run.status == "running",
            run=run,
            breaks=breaks(run),
            rows=rows,
            extent=extent(rows),
            items=transcript.from_run(run, rows, files),
            files=files,
            failures=[row for row in rows if row.status == "error" and row.span.kind != "run"],
            unknown=[row for row in rows if row.status == "unknown"],
            has_chat=bool(run.thread and self.store.threads.get(run.thread)),
        )

    def file(self, request: Request) -> Response:
        """Serve an attachment of the span that `?run=` and `?span=` name."""
        run, span = (request.query_params.get(name, "") for name in ("run", "span"))
        position = min(request.path_params["position"], 2**31 - 1)
        if (found := self.store.attachments.read(run, span, position)) is None:
            raise HTTPException(404, "This result is no longer kept. The oldest go first, to make room.")
        return file_response(*found)

    def _filter_form(self, filters: dict[str, str]) -> dict[str, Any]:
        """Return what the form of filters shows. The options of each list map a value to its label."""
        names = {kind: {name: name for name in self.store.traces.names(kind)} for kind in ("tool", "model", "user")}
        return {"filters": filters, "statuses": {name: status_label(name) for name in STATUSES}, "names": names}


def _filters_of(request: Request) -> dict[str, str]:
    return {name: value for name in FILTERS if (value := request.query_params.get(name, "")).strip()}


def _for_store(filters: dict[str, str]) -> dict[str, Any]:
    """Convert a query's filters to the arguments of `Traces.list`."""
    return {
        **{name: filters[name] for name in _TEXT_FILTERS if name in filters},
        "since": max((parse_since(filters[name]) for name in ("since", "from") if name in filters), default=None),
        "until": parse_until(filters["until"]) if "until" in filters else None,
        "failed_call": "failed_call" in filters,
    }
