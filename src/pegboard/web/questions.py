"""Questions that servers ask the user in the middle of a call (elicitation)."""

import asyncio
import secrets
from contextvars import ContextVar
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Question
from pegboard.tools import Json, Tool
from pegboard.tools.arguments import check_arguments
from pegboard.web.fields import Field, fields_of
from pegboard.web.forms import arguments_of, read_form
from pegboard.web.render import no_content


@dataclass(frozen=True)
class Origin:
    """The page that a call was made from: a thread's, or a tool's. The call's questions are shown there."""

    thread: str | None = None
    tool: str | None = None


current_origin: ContextVar[Origin] = ContextVar("pegboard_origin")
"""Whoever starts a call sets this. The board asks a call's questions in the context of its caller."""


@dataclass(frozen=True)
class OpenQuestion:
    """A server's question that is waiting for the user's answer."""

    question: Question
    origin: Origin
    form: Tool
    """The question's schema wrapped as a tool, so that an answer is parsed and checked like arguments."""
    answer: asyncio.Future[Json | bool]

    @property
    def fields(self) -> list[Field]:
        """The inputs of the form that answers the question."""
        return fields_of(self.form)


class Questions:
    """Carries questions from the board to the pages, and answers back. `open` holds the unanswered ones, by id."""

    def __init__(self) -> None:
        self.open: dict[str, OpenQuestion] = {}

    def on_page(self, origin: Origin) -> dict[str, OpenQuestion]:
        """Return the open questions that belong on one page, by id."""
        return {id: each for id, each in self.open.copy().items() if each.origin == origin}

    @property
    def origins(self) -> list[Origin]:
        """The page of each open question."""
        return [each.origin for each in self.open.copy().values()]

    async def ask(self, question: Question) -> Json | bool:
        """Show a question, and wait until a page answers it or the call ends. Pass this as a board's `on_question`."""
        form = Tool(name="answer", remote_name="answer", input_schema=question.schema or {"type": "object"})
        id, answer = secrets.token_hex(8), asyncio.Future[Json | bool]()
        self.open[id] = OpenQuestion(question, current_origin.get(), form, answer)
        try:
            return await answer
        finally:
            del self.open[id]

    async def answer(self, request: Request) -> Response:
        """Handle the submitted form of the question named in the path."""
        submitted = await read_form(request)
        asked = self.open.get(request.path_params["id"])
        if asked is None or asked.answer.done():
            raise HTTPException(409, "The server no longer waits for this answer.")
        if submitted.get("action") != "accept":
            asked.answer.set_result(False)
        elif asked.question.url:
            asked.answer.set_result(True)
        else:
            asked.answer.set_result(check_arguments(asked.form, arguments_of(asked.form, submitted, defaults=True)))
        return no_content()
