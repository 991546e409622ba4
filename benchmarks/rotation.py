"""Memory and CPU while 50 users keep replacing their 1 KB tokens. No server is contacted. For Linux.

python benchmarks/rotation.py
"""

import gc
import os
import secrets
import tempfile
import time
from pathlib import Path

from pegboard import Board
from pegboard.board.board import call_path_of
from pegboard.redaction.secrets import redact

USERS = 50
ENTRY = {"url": "http://127.0.0.1:9/mcp", "headers": {"Authorization": "Bearer ${user:TOKEN}"}}


def mebibytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def rotate(board: Board, number: int) -> None:
    token = secrets.token_urlsafe(768)
    call_path_of(board.for_user(f"user-{number % USERS}", {"TOKEN": token})).registry.server("api")
    assert token not in redact(f"A result with {token}")


def main() -> None:
    board, done = Board({"api": ENTRY}), 0
    rotate(board, 0)
    before = mebibytes()
    for total in (2000, 8000):
        started = time.process_time()
        for number in range(done, total):
            rotate(board, number)
        each, done = (time.process_time() - started) / (total - done), total
        print(f"{total:,} tokens: {mebibytes() - before:.0f} MiB more, {each * 1000:.1f} ms of CPU for each")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PEGBOARD_HOME"]:
        main()
