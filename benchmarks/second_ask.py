"""How much of the wait for the embedded model its saved prompt takes away.

    python benchmarks/second_ask.py [ROUNDS]

Each round times two whole `pegboard ask` processes: one with no saved prompt, then one with another question.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUESTIONS = {"What is 17 * 23?": "391", "What is 19 * 21?": "399"}


def run(*arguments: str, expect: str) -> float:
    command = [sys.executable, "-c", "from pegboard.cli import main; main()", *arguments]
    began = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert expect in done.stdout, done.stdout + done.stderr
    return time.perf_counter() - began


def main() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["PEGBOARD_HOME"] = home
        # The catalog and the search's index are made first, so that the prompt is all that differs.
        run("tools", "--search", "add", expect="add")
        for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            shutil.rmtree(Path(home, "cache", "prompts"), ignore_errors=True)
            cold, warm = (run("ask", "-m", "local", asked, expect=answer) for asked, answer in QUESTIONS.items())
            ratios.append(warm / cold)
            print(f"cold {cold:.1f} s, second {warm:.1f} s", flush=True)
    print(f"second / cold: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
