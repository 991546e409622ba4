"""Write this release's stores into `releases/`, for every later release to open.

Run once for each release, from the repository: `PYTHONPATH=tests python tests/store/write_release.py`.
"""

import gzip
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from pegboard import Board, create_agent
from pegboard.store import Store
from pegboard.store.checkpoints import checkpointer
from pegboard.store.evaluations import Score
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools.result import ToolResult
from support.agents import resume
from support.databases import Postgres
from support.release_server import ENTRY, LARGE, WEI, variables
from support.stores import contents, echo_graph, on_thread, record_run


def fill(store):
    store.threads.claim("greeting", user="ann", title="Héllo")
    echo_graph(checkpointer(store)).invoke({"messages": "héllo"}, on_thread("greeting"))
    store.threads.claim("paused", user=None, title="Go")
    echo_graph(checkpointer(store), pause=True).invoke({"messages": "go"}, on_thread("paused"))
    store.threads.set_waiting("paused", [{"tool": "send", "arguments": {"to": "bob"}}])
    for key in ("finished", "unfinished"):
        store.journal.begin(key, user="ann", thread="greeting", tool="send", arguments={"to": key})
    store.journal.finish("finished", ToolResult.of("sent", {"id": 7}), known=True)
    store.approvals.add("fingerprint", user="ann", tool="mail__send", server="mail")
    store.approvals.record_request("asked", thread="greeting", fingerprint="fingerprint", repeat=True)
    store.results.put(ToolResult.of("a\0b" * 1000), user=None, thread="paused")
    record_run(store, "Héllo", thread="greeting", user="ann", run_id="first")
    echo_graph(checkpointer(store)).invoke({"messages": [str(number) for number in range(300)]}, on_thread("long"))
    store.tokens.add("ann", ["eng"])
    evaluation = store.evaluations.start(
        "cases.jsonl", ["gpt-4o"], [{"id": 1, "question": "Héllo"}], repeat=1, min_pass=1
    )
    store.evaluations.add(evaluation, Score(0, 0, 0, "first", True, [], 1000, 10, 0.01, False, 1.5))
    store.evaluations.end(evaluation, [None])


def lose_the_connection(_):
    raise ConnectionError


def converse(location):
    """Threads of a real agent on a real server, each left in a state that a later release must take up."""
    with Board({"shop": ENTRY}, store=location, trace=True) as board:
        board.add_tool(lambda: LARGE, "report", description="Report.", read_only=True)
        board.add_tool(lambda: {"wei": WEI}, "transfer", description="Transfer.")
        ann = {"board": board.for_user("ann")}

        def run(thread, script, *answers):
            agent = create_agent(ScriptedModel(script), board, checkpointer=True)
            for start in ({"messages": thread}, *map(resume, answers)):
                agent.invoke(start, on_thread(thread), context=ann)

        run("unknown", [call("shop__pay_and_die"), say("I cannot tell.")], {"type": "approve"})
        run("waiting", [call("shop__order", item="tea")])
        run("always", [call("shop__note", text="hi"), say("Noted.")], {"type": "approve", "always": True})
        run("large", [call("report"), say("It is long.")])
        with suppress(ConnectionError):
            run("wei", [call("transfer"), lose_the_connection])


def write(location):
    with mock.patch("socket.gethostname", lambda: "example"), Store(location) as store:
        fill(store)
        converse(location)
        empty = [name for name, rows in contents(store).items() if not rows and name != "pegboard_leases"]
        assert not empty, f"Every table needs a row: add to fill(). {empty}"


if __name__ == "__main__":
    releases = Path(__file__).resolve().with_name("releases")
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        os.environ.update(variables(Path(folder)), PEGBOARD_HOME=folder)
        write(path := Path(folder, "store.db"))
        write(postgres.url())
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", postgres.url()]
        # Without psql's own commands, so that a driver can run it.
        dump = re.sub(rb"(?m)^\\(un)?restrict .*$", b"", subprocess.check_output(command))
        for ending, data in [("db", path.read_bytes()), ("sql", dump)]:
            target = releases / f"{version('pegboard')}.{ending}.gz"
            target.write_bytes(gzip.compress(data, mtime=0))
            print(target)
