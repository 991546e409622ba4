"""Write this release's store into `releases/`, for every later release to open.

Run once for each release, from the repository: `PYTHONPATH=tests python tests/store/write_release.py`.
"""

import gzip
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from pegboard.store import Store
from pegboard.store.checkpoints import checkpointer
from pegboard.tools.result import ToolResult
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
    store.results.put(ToolResult.of("a\0b" * 1000), user=None, thread="paused")
    with mock.patch("socket.gethostname", lambda: "example"):
        record_run(store, "Héllo", thread="greeting", user="ann", run_id="first")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "store.db")) as store:
            fill(store)
            assert all(contents(store).values()), "Every table needs a row: add to fill()."
        target = Path(__file__).with_name("releases") / f"{version('pegboard')}.db.gz"
        target.write_bytes(gzip.compress(store.path.read_bytes(), mtime=0))
    print(target)
