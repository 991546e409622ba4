"""The pages on a loopback port of this process, and a real Chromium to open them."""

import threading
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, say
from pegboard.web.app import listen, make_app, make_server
from pegboard.web.questions import Questions
from support.outside import program

TOKEN = "a-token-for-tests"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HOSTILE = (
    "<script>document.title='ran'</script> <img src=/fetched onerror=\"document.title='ran'\"> "
    "![picture](/fetched) </textarea></pre> \x1b]0;title\x07\x1b[31mred \u202egnp.exe"
)
HOSTILE_SHOWN = HOSTILE.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\u202e", r"\u202e")


class Site:
    """`script` is what the chat's model will say. `loads` counts the times that it was loaded."""

    def __init__(self, servers=None, **options):
        self._questions = Questions()
        self.board = Board(servers, trace=True, on_question=self._questions.ask, **options)
        self.script, self.loads, self.load_error = [], 0, None
        self.model = ScriptedModel(self._next_step)
        self._start(0, TOKEN)

    def _start(self, port, token):
        listener = listen(port)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = make_server(make_app(self.board, self._questions, token, "scripted", self._make_agent))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()

    def _stop(self):
        self._server.should_exit = True
        self._thread.join()

    def restart(self, token):
        """Serve the same store on the same port, with nothing that the pages held in memory."""
        self._stop()
        self._start(self.port, token)

    def _next_step(self, messages):
        step = self.script.pop(0)
        return step(messages) if callable(step) else step

    def _make_agent(self):
        self.loads += 1
        if self.load_error:
            raise self.load_error
        return create_agent(self.model, self.board, checkpointer=True)

    def ask(self, question, *steps, thread="elsewhere", board=None, model=None, **options):
        """Run an agent that the pages know nothing of, and give its run."""
        agent = create_agent(model or ScriptedModel(steps), self.board, checkpointer=True, **options)
        try:
            context = {"board": board or self.board}
            agent.invoke({"messages": question}, {"configurable": {"thread_id": thread}}, context=context)
        finally:
            self.board.tracer.flush()
        return self.board.store.traces.list(limit=1)[0]

    def close(self):
        self._stop()
        self.board.close()


@contextmanager
def chromium():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        yield browser
        browser.close()


def send(page, question):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answered(page, text):
    expect(page.locator(".answer").last).to_contain_text(text)
    expect(page.locator("#last-run")).to_be_visible()


def repeat(messages):
    """A step in which the model says the last message back."""
    return say(messages[-1].text)


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
