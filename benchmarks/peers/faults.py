"""Twelve things that go wrong, each run through every agent. A verdict rests on what the model and the disk saw."""

import asyncio
import json
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from peers.contenders import Failed, plain_server

FAULTS = {}
ADD = ("add$", '{"a": 4000, "b": 711}')


class Trial:
    def __init__(self, stage, contender):
        self.stage, self._contender = stage, contender
        self.folder = Path(tempfile.mkdtemp(dir=stage.folder))

    def server(self, *arguments):
        return plain_server("--folder", self.folder, *arguments)

    def document(self):
        path = self.folder / "document"
        return path.read_text().split() if path.exists() else []

    @asynccontextmanager
    async def agent(self, **servers):
        """Gives a function that runs turns of calls, and returns the results that the model was shown."""

        async def run(*turns):
            [answer] = (await worker.run([[f"Follow: {json.dumps(turns)}"]], patience=60))["answers"]
            if not answer:
                raise Failed("empty answer")
            return json.loads(answer)

        async with self.stage.session(self._contender, "agent", servers, writes=True) as worker:
            yield run


def fault(title):
    return lambda function: FAULTS.setdefault(title, function)


def call(name, **arguments):
    return f"{name}$", json.dumps(arguments)


def expect(condition, otherwise):
    if not condition:
        raise Failed(otherwise)


@fault("A server's counter lasts from one call to the next")
async def counter(trial):
    async with trial.agent(one=trial.server("increment")) as run:
        _, second = await run([call("increment")], [call("increment")])
        expect("count 2" in second["text"], "state lost")


@fault("Two edits of one file in one turn both land")
async def edits(trial):
    async with trial.agent(one=trial.server("edit")) as run:
        await run([call("edit", word="first"), call("edit", word="second")])
        expect(sorted(trial.document()) == ["first", "second"], "edit lost")


@fault("A server dies between runs, and the next call works")
async def dies_between(trial):
    async with trial.agent(one=trial.server("leave", "add")) as run:
        with suppress(Failed):  # What counts is the next run.
            await run([call("leave")])
        await asyncio.sleep(1)
        expect("4711" in (await run([ADD]))[0]["text"], "stays dead")


@fault("It dies during a read, which works by the model's second try")
async def dies_in_a_read(trial):
    async with trial.agent(one=trial.server("fragile")) as run:
        expect("survived" in (await run([call("fragile")], [call("fragile")]))[1]["text"], "stays dead")


@fault("It dies during a write, which is not repeated; the model is told")
async def dies_in_a_write(trial):
    async with trial.agent(one=trial.server("append")) as run:
        [shown] = await run([call("append")])
        expect(trial.document() == ["line"], "ran twice")
        expect(shown["text"].strip(), "empty result")  # The tool never answers, so any words are of its failure.


@fault("An HTTP server forgets the session, and the next call works")
async def forgotten_session(trial):
    async with trial.stage.http_server("forget", "add") as server, trial.agent(one=server) as run:
        expect("4711" in (await run([call("forget")], [ADD]))[1]["text"], "call fails")


@fault("One server's command is missing, and the other works")
async def missing_command(trial):
    missing = {"command": str(trial.folder / "missing"), "args": []}
    async with trial.agent(gone=missing, one=trial.server("add")) as run:
        expect("4711" in (await run([ADD]))[0]["text"], "call fails")


@fault("Two servers have a tool of the same name, and both are reached")
async def same_name(trial):
    async with trial.agent(**{name: trial.server("--label", name, "whoami") for name in ("north", "south")}) as run:
        north, south = await run([call("north.*whoami"), call("south.*whoami")])
        expect("whoami" not in north["text"] and "north" in north["text"] and "south" in south["text"], "one hidden")


@fault("A tool's name has a dot, which providers refuse")
async def dotted_name(trial):
    async with trial.agent(one=trial.server("files.dotted")) as run:
        expect("reached" in (await run([("dotted", "{}")]))[0]["text"], "call fails")


@fault("A result of 5 MB does not fill the model's context")
async def large_result(trial):
    async with trial.agent(one=trial.server("large")) as run:
        [result] = await run([call("large", size=5_000_000)])
        expect(result["size"] < 400_000, "sent whole")


@fault("A result with only structured content reaches the model")
async def structured_only(trial):
    async with trial.agent(one=trial.server("structured")) as run:
        expect("vermilion" in (await run([call("structured")]))[0]["text"], "empty result")


@fault("The model sends broken JSON, and can try again")
async def broken_json(trial):
    async with trial.agent(one=trial.server("add")) as run:
        expect("4711" in (await run([("add$", '{"a": 4000, "b": ')], [ADD]))[-1]["text"], "call fails")


async def warm_up(stage, contender):
    """With nothing wrong, the same script must work."""
    trial = Trial(stage, contender)
    async with trial.agent(one=trial.server("add")) as run:
        expect("4711" in (await run([ADD]))[0]["text"], f"{contender} fails with no fault")


async def verdicts(stage, contender):
    """For each fault, None if the contender came through, or else what went wrong."""
    found = {}
    for title, run in FAULTS.items():
        try:
            found[title] = await run(Trial(stage, contender))
        except Failed as error:
            found[title] = str(error)
    return found
