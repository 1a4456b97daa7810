"""Report each program that jax compiles and runs, for `jaxbuild bisect`.

Each event is printed at once, so that a crash does not lose it:

    compile DIGEST    a lowered program goes to the compiler
    compiled
    run N ARGUMENTS   the Nth program starts
    results DIGESTS

It wraps functions that are private to jax. In a release that lacks them, it reports nothing.
"""

from __future__ import annotations

import hashlib
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class Recorder:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._programs: list[Any] = []
        self._results = 0
        self._names: dict[int, str] = {}
        """Of the results that are still alive, by their ids."""

    def install(self, package: str) -> None:
        modules = {
            name: sys.modules.get(f"{package}._src.{name}")
            for name in ("compiler", "dispatch", "pjit", "interpreters.pxla")
        }
        compiler: Any = modules["compiler"] or modules["dispatch"]
        runner = getattr(modules["interpreters.pxla"], "ExecuteReplicated", None)
        if not (runner and hasattr(compiler, "compile_or_get_cached")):
            return
        compiler.compile_or_get_cached = self._compiling(compiler.compile_or_get_cached)
        runner.__call__ = self._running(runner.__call__)
        pjit: Any = modules["pjit"]
        if hasattr(pjit, "_get_fastpath_data"):  # With this, later calls would bypass Python.
            pjit._get_fastpath_data = lambda *arguments, **options: None

    def _compiling(self, usual: Callable[..., Any]) -> Callable[..., Any]:
        def compile_program(backend: Any, computation: Any, *more: Any, **options: Any) -> Any:
            self._report(f"compile {digest(str(computation).encode())}")
            program = usual(backend, computation, *more, **options)
            self._programs.append(program)
            self._report("compiled")
            return program

        return compile_program

    def _running(self, usual: Callable[..., Any]) -> Callable[..., Any]:
        def run(runner: Any, *arguments: Any) -> Any:
            number = self._number(getattr(runner, "xla_executable", None))
            names = [self._names.get(id(value)) or digest_of(value) for value in arguments]
            self._report(" ".join(["run", number, *names]))
            results = usual(runner, *arguments)
            self._report(" ".join(["results", *map(digest_of, results)]))
            for result in results:
                self._name(result)
            return results

        return run

    def _number(self, program: Any) -> str:
        for number, known in enumerate(self._programs):
            if known is program:
                return str(number)
        return unknown()

    def _name(self, result: Any) -> None:
        """As an argument, a result goes by its number, so a wrong value does not change a call."""
        self._results += 1
        with suppress(TypeError):
            weakref.finalize(result, self._names.pop, id(result), None)
            self._names[id(result)] = f"#{self._results}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def digest_of(value: Any) -> str:
    value = getattr(value, "_base_array", value)  # A random key wraps an array.
    if hasattr(value, "__array__"):
        return digest(value.__array__().tobytes())
    return digest(repr(value).encode())


def unknown() -> str:
    """Unlike anything in another run."""
    return os.urandom(8).hex()
