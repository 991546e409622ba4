"""The pages of traced runs."""

import json
import re
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.redaction.secrets import redact_json
from pegboard.store import ANYONE, RunRecord, Store
from pegboard.store.traces import STATUSES
from pegboard.web import transcript
from pegboard.web.formatting import parse_since
from pegboard.web.live import LivePage
from pegboard.web.outline import as_json, extent, outline
from pegboard.web.render import no_content

PAGE_SIZE = 50
FILTERS = ("search", "status", "since", "thread", "tool", "model", "user")


@dataclass(frozen=True)
class RunPages:
    """The list of runs, and the page of one run."""

    store: Store

    def index(self, request: Request) -> Response:
        """List the runs that match the query's filters, newest first and a page at a time."""
        page = LivePage(request, self.store)
        if page.is_current:
            return no_content()
        filters = {name: value for name in FILTERS if (value := request.query_params.get(name, "")).strip()}
        before = request.query_params.get("before") or None
        found = self.store.traces.list(
            search=filters.get("search"),
            status=filters.get("status"),
            since=parse_since(filters["since"]) if "since" in filters else None,
            thread=filters.get("thread"),
            tool=filters.get("tool"),
            model=filters.get("model"),
            user=filters.get("user", ANYONE),
            before=before,
            limit=PAGE_SIZE + 1,
        )
        # Runs are grouped by thread. A run with no thread is a group of its own, under a key that no thread can have.
        threads: dict[object, list[RunRecord]] = {}
        for run in found[:PAGE_SIZE]:
            threads.setdefault(run.thread or (run.id,), []).append(run)
        older = found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None
        return page.render(
            "runs.html", threads=list(threads.values()), filters=filters, statuses=STATUSES, before=before, older=older
        )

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
        rows = outline(run)
        return page.render(
            "run.html",
            run=run,
            rows=rows,
            extent=extent(rows),
            items=transcript.from_run(run, rows),
            failures=[row for row in rows if row.span.status == "error" and row.span.kind != "run"],
            has_chat=bool(run.thread and self.store.threads.get(run.thread)),
        )
