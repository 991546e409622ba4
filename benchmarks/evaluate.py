"""Score a model on our question files with `pegboard eval`, which is run once for each board that they use.

    python benchmarks/evaluate.py [-m MODEL] [--questions FILE] [--only 1-10,14] [--nyc DIR]

Weather comes from the tests' stand-in, so that the right figures are known. Files are real, and are read through the
reference servers, which need Node, uv and git. The exit status is 1 under 90%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from pegboard import toolkits
from pegboard.toolkits import nyc

HERE = Path(__file__).resolve().parent
PEGBOARD = [sys.executable, "-m", "pegboard"]
SETUP = HERE / "evaluation_setup.py"
BOARDS = {
    "default": {"toolkits": toolkits.DEFAULT},
    "files": {"toolkits": toolkits.DEFAULT, "servers": ["filesystem"]},
}
PASS_MARK = 0.9


def evaluate(model: str, cases: dict[int, dict], board: dict, folder: Path) -> list[dict]:
    """Run `pegboard eval` in the folder, on cases that share a board, and return its line for each."""
    file = folder.with_name("cases.jsonl")  # Outside the folder, whose listing some questions ask about.
    lines = [{"id": n, "earlier": c["ask"][:-1], "question": c["ask"][-1], "rules": c} for n, c in cases.items()]
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    # One at a time, so that requests overlap only if one run makes them do so. The pass mark is for all the boards.
    command = [*PEGBOARD, "eval", file, "-m", model, "-j", "1", "--min-pass", "0", "--json"]
    command += ["--board", f"{SETUP}:make_board", "--check", f"{SETUP}:faults"]
    env = os.environ | {"EVALUATION_BOARD": json.dumps(board)}
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)[0]["cases"]


def show(line: dict, *, verbose: bool) -> None:
    calls = ", ".join(f"{call['name']}({call['arguments']})" for call in line["tool_calls"] or [])
    verdict = "right" if line["passed"] else f"WRONG ({'; '.join(line['reasons'])})"
    print(f"{line['id']}. {verdict}, {line['seconds']:.0f} s: {' / '.join(line['rules']['ask'])}")
    print(f"    {calls or 'no calls'}\n    {line.get('answer', '')[:400]!r}", flush=True)
    if verbose:
        subprocess.run([*PEGBOARD, "runs", line["run_id"], "--full"], check=True)


def fill(folder: Path, suite: dict) -> None:
    """Make a question file's `commit`s, and write its `files`."""

    def write(files: dict[str, str]) -> None:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    for commit in suite.get("commit", []):
        write(commit["files"])
        author = ["-c", f"user.name={commit['author']}", "-c", "user.email=dev@example.test"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", commit["message"]]):
            subprocess.run(["git", *command], cwd=folder, check=True)
    write(suite["files"])


def numbers(text: str) -> set[int]:
    ranges = (part.split("-") for part in text.split(","))
    return {number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", default="local")
    parser.add_argument("--questions", type=Path, default=HERE / "questions" / "test.toml")
    parser.add_argument("--only", type=numbers, help="the numbers of the questions to ask")
    parser.add_argument("--nyc", type=Path, help="the files for `pegboard nyc update --from`; else they are downloaded")
    parser.add_argument("--home", type=Path, help="a PEGBOARD_HOME to keep between runs; else a temporary one")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each thought and result")
    options = parser.parse_args()
    suite = tomllib.loads(options.questions.read_text(encoding="utf-8"))
    cases = {n: case for n, case in enumerate(suite["case"], 1) if not options.only or n in options.only}
    functions = str(options.questions.resolve().with_name(suite["tools"])) if "tools" in suite else None
    specs = BOARDS | suite.get("boards", {})
    model = (
        f"local:{Path(options.model[6:]).expanduser().resolve()}" if options.model[:6] == "local:" else options.model
    )

    with tempfile.TemporaryDirectory() as scratch:
        home = (options.home or Path(scratch, "home")).resolve()
        os.environ.update(PEGBOARD_HOME=str(home), PEGBOARD_DOTENV="off")
        # Addresses are judged on the loaded lots alone, so that the score does not depend on a live geocoder.
        os.environ.update(dict.fromkeys(["PEGBOARD_GEOSEARCH_URL", "PEGBOARD_GOOGLE_MAPS_URL"], "http://127.0.0.1:9"))
        if any(case.get("city_data") for case in cases.values()) and not (home / "nyc.zip").exists():
            nyc.update(options.nyc)
        (folder := Path(scratch, "project")).mkdir()
        fill(folder, suite)
        right = {}
        for name in dict.fromkeys(case.get("board", "default") for case in cases.values()):
            on_board = {n: case for n, case in cases.items() if case.get("board", "default") == name}
            for line in evaluate(model, on_board, specs[name] | {"file": functions}, folder):
                show(line, verbose=options.verbose)
                right[line["id"]] = line["passed"]

    for kind, asked in Counter(case["kind"] for case in cases.values()).items():
        print(f"{kind}: {sum(right[n] for n, case in cases.items() if case['kind'] == kind)} of {asked}")
    score = sum(right.values()) / len(right)
    print(f"{options.model}: {sum(right.values())} of {len(right)} ({score:.0%})")
    sys.exit(score < PASS_MARK)


if __name__ == "__main__":
    main()
