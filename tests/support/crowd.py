"""Many users at two replicas of a gateway, while its servers are killed. Every answer is checked for whose it is.

Each user has a server of their own and shares one with their group. They are connected to both replicas, by a different
revision of MCP to each. Half have stored tokens, and half JWTs.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field

import mcp_types as types
import psutil

from pegboard.store import Store
from support.gateway import MODES, config, names, served
from support.outside import wait_until
from support.team import DESK, PERSONAL, KeyServer, connected, http_client, records

GROUPS = ["red", "blue"]
CHECKS = ["state", "results", "questions", "tools"]
TICKS = 12


@dataclass
class Report:
    max_processes: int
    """What one replica may have: its users' servers and one for each group, each with the shell that watches it."""
    counts: Counter = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    """At each tick, the MiB of the larger replica."""
    processes: list[int] = field(default_factory=list)


class User:
    def __init__(self, number, report, everyone):
        self.name, self.group, self.other_group = f"user{number:03}", GROUPS[number % 2], GROUPS[1 - number % 2]
        self.report, self.everyone, self.chance = report, everyone, random.Random(number)
        self.hosts, self.result_id, self.calls = [], None, 0

    def expect(self, holds, what):
        if not holds:
            self.report.faults.append(f"{self.name}: {what}"[:300])

    def expect_own(self, text):
        self.expect(set(re.findall(r"user\d{3}", text)) <= {self.name}, f"was given {text}")

    async def answer(self, context, question):
        self.expect_own(question.message)
        return types.ElicitResult(action="accept", content={"name": self.name})

    async def call(self, host, tool, **arguments):
        """The call's text, or None if it failed, as it may when its server is killed."""
        result = await host.call_tool(tool, arguments)
        text = " ".join(block.text for block in result.content)
        self.calls += 1
        self.expect_own(text.replace(tool, ""))
        return None if result.is_error else text

    async def state(self, host, _):
        if notes := await self.call(host, "mine__note", text=self.name):
            self.expect(self.name in notes, "lost a note")
            return True
        return False

    async def results(self, host, other_host):
        if not (preview := await self.call(host, "mine__large", text=self.name)):
            return False
        self.result_id = re.search(r"result_\w+", preview)[0]
        page = await self.call(other_host, "read_result", id=self.result_id)
        self.expect(page and self.name in page, "could not read their result at the other replica")
        if (other := self.someone_else()).result_id:
            self.expect(not await self.call(host, "read_result", id=other.result_id), f"read {other.name}'s result")
        return bool(other.result_id)

    async def questions(self, host, _):
        # The group's server may have several users' calls at once. Its question must then be declined.
        await self.call(host, f"{self.group}__ask", text=self.name)
        answer = await self.call(host, "mine__ask", text=self.name)
        return answer is not None and self.name in answer

    async def tools(self, host, _):
        listed = await names(host)
        self.expect_own(" ".join(listed))
        self.expect(not any(name.startswith(self.other_group) for name in listed), "was shown another group's tools")
        for tool in (f"mine__only_for_{self.someone_else().name}", f"{self.other_group}__only_for_everyone"):
            self.expect(not await self.call(host, tool), f"called {tool}")
        return bool(await self.call(host, f"mine__only_for_{self.name}"))

    def someone_else(self):
        return self.chance.choice([user for user in self.everyone if user is not self])

    async def work(self, stop):
        while not stop.is_set():
            for check in self.chance.sample(CHECKS, len(CHECKS)):
                async with asyncio.timeout(150):
                    was_made = await getattr(self, check)(*self.chance.sample(self.hosts, 2))
                self.report.counts[check if was_made else "checks cut short"] += 1


async def run_crowd(folder, database_url, *, users, rounds):
    """Run until the users have made every check `rounds` times on average, and return a `Report`."""
    connections = users - max(users // 10, 1)  # Fewer than are wanted, so that the limit is put to work.
    report, everyone = Report(2 * (connections + len(GROUPS))), []
    everyone += [User(number, report, everyone) for number in range(users)]
    servers = config(folder, mine=PERSONAL, **dict.fromkeys(GROUPS, DESK | {"shared": True}))
    access = folder / "access.json"
    access.write_text(json.dumps({"groups": {name: {"only": ["mine__*", f"{name}__*"]} for name in GROUPS}}))
    env = os.environ | {"PEGBOARD_DATABASE_URL": database_url, "PEGBOARD_MAX_CONNECTIONS": str(connections)}

    with KeyServer() as issuer, Store(database_url) as store:
        with ExitStack() as stack:
            options = ["--config", servers, "--access", access, *issuer.options]
            replicas = [
                stack.enter_context(served(folder, *options, token="", env=env | {"PEGBOARD_HOME": str(folder / name)}))
                for name in ("first", "second")
            ]
            processes = [psutil.Process(replica.process.pid) for replica in replicas]
            stop, started = asyncio.Event(), set()

            async def visit(number, user):
                groups = [user.group]
                token = (
                    issuer.token(user.name, groups=groups) if number % 4 < 2 else store.tokens.add(user.name, groups)
                )
                async with AsyncExitStack() as hosts:
                    for replica, mode in zip(replicas, user.chance.sample(MODES, 2), strict=True):
                        http = http_client(token, owner=user.name)
                        host = connected(replica, http, mode, elicitation_callback=user.answer)
                        user.hosts.append(await hosts.enter_async_context(host))
                    await user.work(stop)

            async with asyncio.TaskGroup() as group:
                for number, user in enumerate(everyone):
                    group.create_task(visit(number, user))
                for tick in range(1, TICKS + 1):
                    while sum(report.counts[name] for name in [*CHECKS, "checks cut short"]) < (
                        tick * users * rounds * len(CHECKS) / TICKS
                    ):
                        await asyncio.sleep(0.05)
                    started |= _measure_and_kill(processes, report, random.Random(tick), max(users // 10, 1))
                stop.set()
            report.counts["seconds of the replicas' CPU"] = round(sum(sum(each.cpu_times()[:2]) for each in processes))
            _check_revoking(replicas, store, report)
        report.faults += [f"process {child.pid} was left" for child in started if _is_alive(child)]
        _check_the_record(everyone, replicas, store)
    report.counts["calls"] = sum(user.calls for user in everyone)
    return report


def _measure_and_kill(replicas, report, chance, kills):
    children = [list(filter(_is_alive, replica.children(recursive=True))) for replica in replicas]
    report.memory.append(max(replica.memory_info().rss for replica in replicas) / 2**20)
    report.processes.append(max(map(len, children)))
    everything = [child for some in children for child in some]
    for child in chance.sample(everything, min(kills, len(everything))):
        with suppress(psutil.NoSuchProcess):
            child.kill()
            report.counts["kills"] += 1
    return set(everything)


def _check_revoking(replicas, store, report):
    token = store.tokens.add("leaver")
    if any(replica.post(token).status_code != 200 for replica in replicas):
        report.faults.append("a new token was refused")
    store.tokens.revoke("leaver")
    wait_until(lambda: all(replica.post(token).status_code == 401 for replica in replicas), 30)


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _check_the_record(everyone, replicas, store):
    lines = Counter(line["user"] for replica in replicas for line in records(replica))
    for user in everyone:
        runs = store.traces.list(user=user.name, limit=10**9)
        user.expect(
            lines[user.name] == len(runs) == user.calls,
            f"{user.calls} calls, {lines[user.name]} lines, {len(runs)} runs",
        )
        user.expect_own(" ".join(run.answer or "" for run in runs))
