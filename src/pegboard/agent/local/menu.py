"""The few tools that a small model is shown for one request."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from pegboard.agent.local.calls import purpose
from pegboard.agent.local.conversation import short_name
from pegboard.agent.local.paths import FILE_NAME
from pegboard.board import Board
from pegboard.search.tools import is_deprecated
from pegboard.search.words import terms
from pegboard.tools import Json, Tool
from pegboard.tools.formats import export

_BEST = 3
_OWN = 4
# Up to here the search's index takes a few seconds at most, once, and the model depends on a good ranking.
_WORTH_WAITING = 300
_ABOUT_A_FILE = re.compile(r"\b(?:size of|how (?:big|large)|bytes|modified|permissions)\b", re.IGNORECASE)


def choose(board: Board, request: str, *, recent: Iterable[str], own: Sequence[Json]) -> dict[str, Json]:
    """The best matches first, then the tools named in `recent`, then the agent's `own`, which are not on the board."""
    request, search = request[:500], _search(board)

    def usable(candidates: Iterable[Tool | None], most: int) -> list[Tool]:
        allowed = (tool for tool in candidates if tool and board.calls.allows(tool.name) and not is_deprecated(tool))
        return list(islice(allowed, most))

    # A search by words alone may find nothing, as for "17 * 23".
    chosen = usable(search(request, 30), _BEST) or usable(board.list_tools(), 2 * _BEST)
    if FILE_NAME.search(request):  # A question about what is in a file seldom says "read".
        need = "get file info" if _ABOUT_A_FILE.search(request) else "read text file"
        fitting = [tool for tool in usable(search(need, 10), 1) if len(set(terms(tool.name)) & set(terms(need))) > 1]
        if fitting:
            chosen = [*fitting, *(tool for tool in chosen if not re.search("directory|folder", tool.name))]
    chosen += usable(map(board.find_tool, recent), 2)
    functions = {tool.name: export(tool, "openai")["function"] for tool in chosen}
    functions |= {f["name"]: f for f in sorted(own, key=lambda f: -len(_shared_words(f, request)))[:_OWN]}
    uses = Counter(map(short_name, functions))
    return {short_name(name) if uses[short_name(name)] == 1 else name: f for name, f in functions.items()}


def withheld(board: Board, request: str) -> Tool | None:
    """The write that a request plainly asks for, if the model may not have it. It would claim to have done it."""
    verbs = terms(request[:100])[:1]
    hits = _search(board)(FILE_NAME.sub("file", request[:500]), _BEST)
    for tool in hits:
        if board.calls.allows(tool.name) and set(verbs) & set(terms(short_name(tool.name))):
            return None
        if not board.calls.allows(tool.name):
            function = export(tool, "openai")["function"]
            does = {*terms(short_name(tool.name)), *terms(purpose(function))[:1]}
            if does.intersection(verbs) and _shared_words(function, request).difference(verbs):
                return tool
    return None


def _search(board: Board) -> Callable[[str, int], list[Tool]]:
    return board.search_tools if len(board.list_tools()) <= _WORTH_WAITING else board.suggest


def likeliest(menu: dict[str, Json], request: str) -> dict[str, Json]:
    """Without the tools that have only some of the best one's words in common with the request.

    Between such tools the search judges better than the model, which picks by position.
    """
    words = {name: _shared_words(function, request) for name, function in menu.items()}
    first = next(iter(menu))
    if is_about_a_file(menu, request):
        return {name: function for name, function in menu.items() if name == first or words[name] - words[first]}
    return {name: function for name, function in menu.items() if not words[name] < words[first]}


def is_about_a_file(menu: dict[str, Json], request: str) -> bool:
    """Whether the request names a file, and the best tool is one for files."""
    return bool(FILE_NAME.search(request)) and "file" in terms(next(iter(menu)))


def _shared_words(function: Json, request: str) -> set[str]:
    # The details of a file tool (times, names, lines) are the very things that people look for inside a file.
    request, files = FILE_NAME.subn("read file", request[:500])
    about = purpose(function) if files else function.get("description", "")[:300]
    shared = set(terms(f"{short_name(function['name'])} {about}")) & set(terms(request))
    return {word for word in shared if not word.isdecimal()} | ({"read", "file"} if files else set())
