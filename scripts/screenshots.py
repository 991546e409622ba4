"""Write a picture of every page, light and dark, at desktop and phone width. It needs Chromium.

python scripts/screenshots.py FOLDER [PAGE]...
"""

import base64
import os
import struct
import sys
import tempfile
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from pegboard import ToolResult
from pegboard.testing import call, say
from support.evaluations import record_evaluation
from support.pages import TOKEN, Site, chromium
from support.stores import days_ago, record_run

WIDTHS = {"desktop": (1280, 860), "phone": (375, 860)}
SOURCE = 'def main():\n    print("Hello")\n\n\nmain()\n'


def gradient(width=320, height=120):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    row = b"\0" + b"".join(bytes([20, 90 + x * 120 // width, 160]) for x in range(width))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(row * height))
    return base64.b64encode(png + chunk(b"IEND", b"")).decode()


def fill(site):
    """Store runs of every kind, and return the address of each page."""
    board, store = site.board, site.board.store

    @board.tool(read_only=True)
    def chart(city: str, days: float = 3, series: list[Literal["rain", "wind", "heat"]] | None = None) -> ToolResult:
        """Draw a city's forecast."""
        if city == "Olso":
            raise LookupError("No such city.")
        return ToolResult([{"type": "image", "data": gradient(), "mimeType": "image/png"}])

    @board.tool(ask=True)
    def write_file(path: str, content: str) -> str:
        """Write a file."""
        return "Written."

    @board.tool
    def send_mail(to: str) -> str:
        """Send the report."""
        raise KeyboardInterrupt

    board.add_tool(lambda: "A line of the log.\n" * 50_000, "read_log", description="Read the log.", read_only=True)
    for day, (user, model) in enumerate([("ann", "gpt-4o"), ("bob", "gpt-4o-mini"), ("ann", "home-made")] * 2):
        with days_ago(day):
            for _ in range(1 + day % 3):
                record_run(store, "Will it rain in Oslo?", user=user, model=model, thread=f"weather-{day}")
    store.approvals.add("0" * 16, user="ann", tool="write_file", server=None)
    steps = [call("chart", city="Olso"), [call("chart", city="Oslo"), call("read_log")], say("It stays **dry**.")]
    done = site.ask("Chart Oslo's weather, and check the log", *steps, thread="done")
    site.ask("Keep charting", call("chart", city="Oslo"), call("chart", city="Rome"), thread="limit", max_steps=1)
    with suppress(KeyboardInterrupt):
        site.ask("Mail the report", call("send_mail", to="ann@example.com"), thread="stopped")
    [stopped] = store.traces.list(thread="stopped")
    writes = [call("write_file", path="main.py", content=SOURCE), call("write_file", path="a.txt", content="One line")]
    paused = site.ask("Write both files", writes, thread="paused")
    board.for_model("openai", thread="application").call("chart", {"city": "Oslo"})
    cases = [
        {"id": "reverse", "question": "Reverse the word 'drawer'", "expect": "reward", "tools": ["reverse"]},
        {"id": "capital", "question": "What is the capital of Portugal?", "expect": "Lisbon", "tools": []},
    ]
    careful = [call("reverse", text="drawer"), say("reward"), say("Lisbon.")]
    hasty = [say("redraw"), say("Lisbon."), say("reward"), say("Porto.")]
    record_evaluation(board, cases, {"openai:large": careful})
    evaluation = record_evaluation(board, cases, {"openai:large": careful * 2, "ollama:small": hasty}, repeat=2)
    board.tracer.flush()
    return {
        "runs": "/",
        "spend": "/spend",
        "run": f"/runs/{done.id}",
        "run-paused": f"/runs/{paused.id}",
        "run-cancelled": f"/runs/{stopped.id}",
        "evaluations": "/evals",
        "evaluation": f"/evals/{evaluation}",
        "tools": "/tools",
        "tool": "/tools/chart",
        "tool-confirm": "/tools/write_file",
        "chat": "/chat?thread=done",
        "chat-approval": "/chat?thread=paused",
        "chat-stopped": "/chat?thread=stopped",
        "chat-toolset": "/chat?thread=application",
        "problem": "/runs/none",
    }


def use(page, name):
    """Do what a page needs done to show all of itself."""
    if name in ("tool", "tool-confirm"):
        for label, text in ({"city": "Oslo"} if name == "tool" else {"path": "main.py", "content": SOURCE}).items():
            page.get_by_role("textbox", name=label).fill(text)
        page.get_by_role("button", name="Run").click()
        page.locator(".trial").wait_for()
    elif name == "chat-approval":
        page.get_by_label("Run write_file?").last.uncheck()


def main(folder, *only):
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        os.environ["PEGBOARD_HOME"] = home
        os.environ.pop("PEGBOARD_DATABASE_URL", None)
        with closing(Site(toolkits=["text"])) as site:
            paths = fill(site)
            with chromium() as browser:
                page = browser.new_page()
                page.goto(f"{site.url}/?token={TOKEN}")
                root = page.url.rstrip("/")
                for name in only or paths:
                    page.goto(root + paths[name])
                    use(page, name)
                    for device, (width, height) in WIDTHS.items():
                        page.set_viewport_size({"width": width, "height": height})
                        for scheme in ("light", "dark"):
                            page.emulate_media(color_scheme=scheme)
                            page.screenshot(path=Path(folder, f"{name}-{device}-{scheme}.png"), full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
