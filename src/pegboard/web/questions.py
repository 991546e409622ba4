"""What servers ask the user in the middle of a call."""

import asyncio
import secrets
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Question
from pegboard.tools import Json, Tool
from pegboard.tools.arguments import check_arguments
from pegboard.web.forms import Field, arguments_of, fields_of
from pegboard.web.render import nothing_new, read_form


@dataclass(frozen=True)
class _Open:
    question: Question
    form: Tool
    """The question's schema as a tool, so that it is filled in and checked as arguments are."""
    answer: asyncio.Future[Json | bool]

    @property
    def fields(self) -> list[Field]:
        return fields_of(self.form)


class Questions:
    def __init__(self) -> None:
        self.open: dict[str, _Open] = {}

    async def ask(self, question: Question) -> Json | bool:
        """The board's `on_question`. It waits until a page answers, or the call ends."""
        form = Tool(name="answer", remote_name="answer", input_schema=question.schema or {"type": "object"})
        id, answer = secrets.token_hex(8), asyncio.Future[Json | bool]()
        self.open[id] = _Open(question, form, answer)
        try:
            return await answer
        finally:
            del self.open[id]

    async def answer(self, request: Request) -> Response:
        filled = await read_form(request)
        asked = self.open.get(request.path_params["id"])
        if asked is None or asked.answer.done():
            raise HTTPException(409, "The server no longer waits for this answer.")
        if filled.get("action") != "accept":
            asked.answer.set_result(False)
        elif asked.question.url:
            asked.answer.set_result(True)
        else:
            asked.answer.set_result(check_arguments(asked.form, arguments_of(asked.form, filled, defaults=True)))
        return nothing_new()
