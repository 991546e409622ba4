"""What the model reads. Run benchmarks/evaluate.py after any change here: one word can move the score."""

from collections.abc import Sequence
from pathlib import Path

from pegboard.agent.local.calls import NO_TOOL, Menu, describe
from pegboard.agent.local.conversation import Exchange, Outcome, as_call
from pegboard.agent.local.paths import takes_paths
from pegboard.config.text import shorten
from pegboard.tools.tool import Json

_PLAN = f"""You choose the tool calls that answer a request. Copy the arguments from the request. \
Leave out an argument marked ? unless the request gives it. \
For general knowledge, writing or small talk, reply {NO_TOOL}."""

_STOCKS = "get_price(company, currency?): Get a company's share price.\nget_news(company): Get news about a company."
_TRAVEL = "get_time(city): Get the local time in a city.\nfind_hotel(city, stars?): Find a hotel in a city."
_SUMS = "subtract(a, b): Subtract two numbers.\nevaluate(expression): Evaluate a formula."
_FOLDER = "Working folder: {}"
_FILES = "open_file(path): Read a file.\nshow_folder(path): List a folder.\n" + _FOLDER.format("/srv/app")
_TEXT = "lowercase(text): Convert text to small letters.\ncount_words(text): Count words."
# Tools, what came earlier, the request, and the reply.
_EXAMPLES = [
    (_STOCKS, "", "How much is a share of Nokia?", '[get_price(company="Nokia")]'),
    (_TRAVEL, "", "What is the longest river in Egypt?", NO_TOOL),
    (_STOCKS, "", "Compare the news about Sony and Fiat", '[get_news(company="Sony"), get_news(company="Fiat")]'),
    ("title_case(text): Give each word a capital letter.", "", "What is the capital of Kenya?", NO_TOOL),
    (_SUMS, "", "What is 8 plus 6, divided by 2?", '[evaluate(expression="(8 + 6) / 2")]'),
    (_FILES, "", "Who signed letters/may.txt?", '[open_file(path="letters/may.txt")]'),
    ("get_tides(port): Get the sea's tides in a port.", "", "Write a poem about the sea", NO_TOOL),
    (_FILES, "", "What is in this folder?", '[show_folder(path=".")]'),
    (_TEXT, "", "Who painted the Mona Lisa?", NO_TOOL),
    (_TRAVEL, 'get_time(city="Lima") gave 09:15', "What about Quito?", '[get_time(city="Quito")]'),
    (_TEXT, 'count_words(text="a b") gave 2', "put 'BIG Sky' in small letters", '[lowercase(text="BIG Sky")]'),
    (_TRAVEL, "", "Is it later in Oslo or in Cape Town?", '[get_time(city="Oslo"), get_time(city="Cape Town")]'),
]

_ANSWER = "Answer the question in one short sentence, using only the result given. Copy values exactly."
_CHAT = "You are Pegboard's assistant, a small language model. Answer briefly."


def _message(role: str, text: str) -> Json:
    # The engine would read a marker such as <|im_end|> in a file as the end of the message.
    return {"role": role, "content": text.replace("<|", "< |")}


def _request(tools: str, earlier: str, request: str) -> Json:
    before = f"Earlier: {earlier}\n" if earlier else ""
    return _message("user", f"{tools}\n\n{before}Request: {request}")


OPENING = [
    _message("system", _PLAN),
    *(message for *asked, reply in _EXAMPLES for message in (_request(*asked), _message("assistant", reply))),
]
"""The start of every planning request. It is the same on every board, so the engine reads it once and saves it."""


def planning(menu: Menu, earlier: str, request: str) -> list[Json]:
    lines = [describe(name, function) for name, function in menu.items()]
    if any(map(takes_paths, menu.values())):
        lines.append(_FOLDER.format(Path.cwd()))
    return [*OPENING, _request("\n".join(lines), earlier, request)]


def recall(outcomes: Sequence[Outcome]) -> str:
    return "; ".join(
        shorten(as_call(o.tool, o.arguments), 200) + (" failed" if o.failed else f" gave {shorten(o.text, 120)}")
        for o in outcomes[-2:]
    ).replace("\n", " ")


def answering(instructions: str, request: str, outcome: Outcome) -> list[Json]:
    result = f"Result of {shorten(as_call(outcome.tool, outcome.arguments), 200)}:\n{outcome.text}"
    return [
        _message("system", f"{_ANSWER}\n{instructions}".strip()),
        _message("user", f"{result}\n\nQuestion: {request}"),
    ]


def chatting(instructions: str, earlier: Sequence[Exchange], question: str) -> list[Json]:
    messages = [_message("system", instructions or _CHAT)]
    for exchange in earlier[-3:]:
        messages.append(_message("user", shorten(exchange.question, 400)))
        messages.append(_message("assistant", shorten(exchange.answer, 600)))
    return [*messages, _message("user", question)]
