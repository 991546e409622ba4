"""What the model reads. Each request begins with the one before, so that the engine reads only what is new."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pegboard._text import shorten
from pegboard.agent.local.conversation import Exchange, Result, Step
from pegboard.agent.local.examples import CONVERSATIONS, RULES
from pegboard.agent.local.grammar import WrittenStep
from pegboard.agent.local.grounding import PATH_ARGUMENT
from pegboard.agent.local.kinds import Kinds
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.search.shapes import parse
from pegboard.tools.formats import count_tokens
from pegboard.tools.tool import Json

# A thread that goes on in a new process is read again, at some tens of tokens a second.
_HISTORY_TOKENS = 1500


def message(role: str, text: str) -> Json:
    """Return a chat message, with the template's markers made harmless."""
    # The engine would read a marker such as <|im_end|> in a file as the end of the message.
    return {"role": role, "content": text.replace("<|", "< |")}


OPENING = [
    message("system", RULES),
    *(message("assistant" if n % 2 else "user", text) for texts in CONVERSATIONS for n, text in enumerate(texts)),
]


def size(messages: Sequence[Json]) -> int:
    """Return an estimate of the messages' tokens."""
    return sum(count_tokens(each["content"]) + 8 for each in messages)


@dataclass(frozen=True)
class Prompt:
    """Builds the messages of a request from the worked examples, the tools and the user's instructions."""

    selection: ToolSelection
    instructions: str

    def fixed_parts(self) -> list[list[Json]]:
        """Return the beginnings that are worth caching on disk, shortest first. They hold no question or result."""
        heads = ["", self._head()] if self.selection.fixed else [""]
        return [[*OPENING, message("user", head)] for head in heads]

    def messages(self, exchanges: Sequence[Exchange], offered: Sequence[str]) -> list[Json]:
        """Return the request for the last exchange's next step, with the `offered` tools shown too."""
        messages, shown = list(OPENING), list(self.selection.fixed)
        lines = [self._head()]
        for exchange in exchanges:
            upcoming = [Step(list(offered))] if exchange is exchanges[-1] else []
            latest = [f"Question: {exchange.question}"]
            so_far: list[Result] = []
            for step in [*exchange.steps, *upcoming]:
                new = [name for name in step.offered if name in self.selection.tools and name not in shown]
                is_first = len(messages) == len(OPENING)
                lines += ["More tools:"] if new and not is_first else []
                lines += map(self.selection.describe, new)
                if self._takes_paths([*shown, *new]) and (is_first or not self._takes_paths(shown)):
                    lines.append(f'The working folder, ".", is {Path.cwd()}')
                lines += [f"Instructions: {self.instructions}"] if is_first and self.instructions else []
                shown += new
                messages.append(message("user", "\n".join([*lines, *latest])))
                messages.append(message("assistant", str(self._reply(step))))
                lines, latest = [], [_result(result) for result in step.results]
                so_far += step.results
                latest += [f"(This is not filtered by {', '.join(step.dropped)}.)"] if step.dropped else []
                latest += self._advice(exchange.question, so_far) if step.results else []
                # Without it, the model soon follows wherever the last result leads.
                latest += [f"(The question is: {shorten(exchange.question, 300)})"] if latest else []
                if sum(not result.failed for result in step.results) > 1:
                    latest.append("(In a comparison, answer with the main figure of each.)")
            lines += latest if exchange.steps else []  # It was stopped before its answer.
        return messages[:-1]

    def _advice(self, question: str, results: Sequence[Result]) -> list[str]:
        """Return a way to go on after a call that gave nothing, which the model takes to mean that there is nothing."""
        *earlier, last = results
        if last.is_empty:
            return ["(Nothing was found. Try one shorter word, or another tool.)"]
        if not last.failed:
            # The model shuns a tool that has failed, even once it has the value that the tool wanted.
            worked = {result.tool for result in results if not result.failed}
            return [
                f"(If this gives the right {argument}, call {self.selection.label(failed.tool)} again with it.)"
                for failed in earlier
                if failed.tool not in worked
                # The one that the error quotes is likeliest to be at fault.
                for argument in sorted(failed.arguments, key=lambda key: repr(failed.arguments[key]) not in failed.text)
            ][:1]
        if others := Kinds(self.selection, question, results).other_ways(last):
            lead = "(That may be the wrong kind of value for this tool. One of these may give the right one.)"
            return [lead, *map(self.selection.describe, others)]
        if any(map(PATH_ARGUMENT.search, last.arguments)) and any(not result.failed for result in earlier):
            return ["(It may be in another folder, such as that of the last file.)"]
        return []

    def _head(self) -> str:
        return "\n".join(["Tools:", *map(self.selection.describe, self.selection.fixed)])

    def _reply(self, step: Step) -> WrittenStep:
        calls = [(self.selection.label(result.tool), result.arguments) for result in step.results]
        return WrittenStep(shorten(step.thought, 400) or "I go on.", calls, step.words, language=step.language)

    def _takes_paths(self, names: Sequence[str]) -> bool:
        schemas = (self.selection.tools[name].input_schema for name in names)
        return any(PATH_ARGUMENT.search(argument) for schema in schemas for argument in schema.get("properties", {}))


def remembered(earlier: Sequence[Exchange]) -> list[Exchange]:
    """Return the latest exchanges. Old ones are dropped many at once, since each drop voids the engine's cache."""
    kept: list[Exchange] = []
    for whole in earlier:
        exchange = whole if _tokens(whole) <= _HISTORY_TOKENS else _in_brief(whole)
        kept.append(exchange)
        if sum(map(_tokens, kept)) > _HISTORY_TOKENS:
            kept = [exchange]
    return kept


def _in_brief(exchange: Exchange) -> Exchange:
    answer = exchange.steps[-1].words if exchange.steps else ""
    return Exchange(shorten(exchange.question, 1000), [Step([], words=shorten(answer, 1000))])


def _tokens(exchange: Exchange) -> int:
    texts = [exchange.question, *(step.words for step in exchange.steps)]
    texts += [f"{result.arguments}{result.text}" for result in exchange.results]
    return sum(map(count_tokens, texts)) + sum(40 + 30 * len(step.offered) for step in exchange.steps)


def _result(result: Result) -> str:
    text = result.text.strip() or "(nothing)"
    if parse(text) is not None:  # The indentation of JSON is slow to read, and says nothing.
        text = re.sub(r"\n\s*", " ", re.sub(r"(?<=[\[{])\n\s*|\n\s*(?=[\]}])", "", text))
    if result.failed:
        return f"Error: {text}"
    return f"Result: {text}" + (f" ({result.count} items)" if result.count > 2 else "")
