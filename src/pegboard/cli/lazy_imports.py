"""Importing LangChain and the OpenAI SDK without the large parts of them that an agent does not use.

This changes how other packages load, so only the command line does it, in its own process.
"""

import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

INDEXES = ("langchain.agents.middleware", "langgraph_sdk", "langsmith.types", "openai.types", "openai.types.responses")
"""Packages whose `__init__` does nothing but gather names, from hundreds of modules of which a few are needed."""


def install() -> None:
    """From now on, have each package of `INDEXES` import its names only when one of them is first asked for."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in INDEXES else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _LateLoader(name, spec.loader.path)
        return spec


class _LateLoader(SourceFileLoader):
    def exec_module(self, package: ModuleType) -> None:
        self._package, self._done, self._gathering = package, False, set[int]()
        vars(package).update(__getattr__=self._look_up, __dir__=lambda: list(self._names()))

    def _look_up(self, name: str) -> Any:
        if PathFinder.find_spec(f"{self.name}.{name}", self._package.__path__):
            return import_module(f"{self.name}.{name}")
        if name not in self._names():
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        return vars(self._package)[name]

    def _names(self) -> dict[str, Any]:
        # With no lock, which could deadlock with an import's. At worst, two threads bind the same names.
        if not self._done and (thread := threading.get_ident()) not in self._gathering:
            self._gathering.add(thread)
            try:
                # What the program has set meanwhile, such as a test's fake, stays.
                own = {name: value for name, value in vars(self._package).copy().items() if not name.startswith("__")}
                super().exec_module(self._package)
                vars(self._package).update(own)
                self._done = True
            finally:
                self._gathering.remove(thread)
        return vars(self._package)
