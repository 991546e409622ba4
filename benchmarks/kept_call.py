"""A call from the shell to a kept server, beside mcporter's with its daemon.

    python benchmarks/kept_call.py [ROUNDS]

Both call `read_graph` on `@modelcontextprotocol/server-memory`, in turns, and each whole process is timed. mcporter
needs Node 24 on PATH. It and the server are installed with npm in a temporary folder.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

PACKAGES = ["mcporter@0.12.3", "@modelcontextprotocol/server-memory@2026.8.31"]
WARM_UP_ROUNDS = 2


def run(command: list[str], **options: object) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    took = time.perf_counter() - began
    assert done.returncode == 0 and "entities" in done.stdout, done.stdout + done.stderr
    return took


def main() -> None:
    node = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    if int(node.lstrip("v").partition(".")[0]) < 24:
        sys.exit(f"mcporter needs Node 24, and PATH has {node.strip()}.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["npm", "install", "--silent", "--no-audit", "--prefix", name, *PACKAGES], check=True)
        programs, starts = folder / "node_modules" / ".bin", folder / "starts"
        # The shell notes each start, to show that both really keep their server.
        start = f'echo >> "{starts}"; exec "{programs / "mcp-server-memory"}"'
        entry = {"command": shutil.which("sh"), "args": ["-c", start], "env": {"MEMORY_FILE_PATH": f"{name}/memory"}}
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"memory": entry}}))
        theirs = {"mcpServers": {"memory": entry | {"lifecycle": "keep-alive"}}, "imports": []}
        (folder / "mcporter.json").write_text(json.dumps(theirs))
        options = {"cwd": folder, "env": os.environ | {"HOME": name, "PEGBOARD_HOME": name}}
        pegboard = [str(Path(sysconfig.get_path("scripts"), "pegboard"))]
        mcporter = [str(programs / "mcporter"), "--config", str(folder / "mcporter.json")]
        calls = [[*pegboard, "call", "memory__read_graph"], [*mcporter, "call", "memory.read_graph"]]
        try:
            rounds = WARM_UP_ROUNDS + (int(sys.argv[1]) if sys.argv[1:] else 20)
            times = [[run(call, **options) for call in calls] for _ in range(rounds)]
        finally:
            for stop in ([*pegboard, "servers", "stop"], [*mcporter, "daemon", "stop"]):
                subprocess.run(stop, capture_output=True, **options)
        assert len(starts.read_text()) == len(calls), "A server was started more than once."
    ours, peer = map(statistics.median, zip(*times[WARM_UP_ROUNDS:], strict=True))
    print(f"pegboard {ours * 1000:.0f} ms, mcporter {peer * 1000:.0f} ms: {ours / peer:.2f}")
    print(f"The first call, which starts everything: pegboard {times[0][0]:.1f} s, mcporter {times[0][1]:.1f} s")


if __name__ == "__main__":
    main()
