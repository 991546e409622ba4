"""Import LangChain without the large parts of it that an agent does not use.

This changes how other packages load, so only the command line does it, in its own process.
"""

import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

LAZY_PACKAGES = (
    "langchain.agents.middleware",
    "langgraph_sdk",
    "langsmith.types",
)
"""Packages whose `__init__` only re-exports names, from hundreds of modules of which we need a few."""


def install() -> None:
    """Defer the `__init__` of each of `LAZY_PACKAGES` until one of its names is first used."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in LAZY_PACKAGES else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = _LazyLoader(name, spec.loader.path)
        return spec


class _LazyLoader(SourceFileLoader):
    """Loads a package without running its `__init__`, so that its submodules can be imported singly."""

    def exec_module(self, package: ModuleType) -> None:
        self._package, self._loaded, self._loading_threads = package, False, set[int]()
        vars(package).update(__getattr__=self._look_up, __dir__=lambda: list(self._names()))

    def _look_up(self, name: str) -> Any:
        if PathFinder.find_spec(f"{self.name}.{name}", self._package.__path__):
            return import_module(f"{self.name}.{name}")
        if name not in self._names():
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        return vars(self._package)[name]

    def _names(self) -> dict[str, Any]:
        """Run the package's `__init__` if it has not run yet, and return its namespace."""
        # There is no lock, as one could deadlock with the import lock. At worst, two threads bind the same names.
        if not self._loaded and (thread := threading.get_ident()) not in self._loading_threads:
            self._loading_threads.add(thread)
            try:
                # Keep any name that the program has set on the package meanwhile.
                set_meanwhile = {
                    name: value for name, value in vars(self._package).copy().items() if not name.startswith("__")
                }
                super().exec_module(self._package)
                vars(self._package).update(set_meanwhile)
                self._loaded = True
            finally:
                self._loading_threads.remove(thread)
        return vars(self._package)
