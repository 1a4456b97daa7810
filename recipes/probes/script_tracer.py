"""Run a user's script for `jaxbuild bisect`, and report what it called and how it ended.

The order is a JSON file with these keys:

    script    the script, which runs as __main__ and decides the exit code
    folder    its working folder
    package   the package to watch
    record    whether to report the programs that it compiles and runs
    replaced  new source text for some of the package's files, by their paths in the wheel
    stdout    a file that is to get the script's standard output, if any
"""

from __future__ import annotations

import dis
import importlib.util
import json
import os
import subprocess
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from program_recorder import Recorder

LONGEST_MESSAGE = 1000
LONGEST_CAPTURE = 20_000
OUTPUT = os.fdopen(os.dup(1), "wb")


def report(kind: str, text: str) -> None:
    """The output gets a descriptor of its own, since the script may redirect or close stdout."""
    OUTPUT.write(f"\njaxbuild-check {kind} {text}\n".encode(errors="replace"))
    OUTPUT.flush()


class Tracer:
    """Counts calls. Those that an import makes are left out, since every script makes them."""

    def __init__(self, script: str) -> None:
        self.calls: Counter[tuple[str, int]] = Counter()
        self._script = script
        self._imports = 0

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if code.co_name == "<module>" and code.co_filename != self._script:
            self._imports += 1
            frame.f_trace_lines = False
            return self._in_module
        if not self._imports:
            self.calls[code.co_filename, code.co_firstlineno] += 1
        return None

    def _in_module(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any]:
        if event == "return":
            self._imports -= 1
        return self._in_module


class Printer:
    """The script's `print`. What it printed last may be all that tells two failures apart."""

    def __init__(self) -> None:
        self.last: tuple[Any, ...] = ()

    def __call__(self, *values: Any, **options: Any) -> None:
        print(*values, **options)
        self.last = values


def watch_import(package: str, record: bool) -> None:
    """The script imports the package itself, since it may set variables first."""
    usual = SourceFileLoader.exec_module

    def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
        if module.__name__ != package:
            return usual(loader, module)
        report("import", "started")
        usual(loader, module)
        report("import", "finished")
        if record:
            Recorder(lambda event: report("program", event)).install(package)
        return None

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]


def replace_sources(texts: dict[Path, str]) -> None:
    """Load these texts in place of the files, so that the cached environment is not changed."""
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if Path(loader.path) in texts:
            return compile(texts[Path(loader.path)], loader.path, "exec", dont_inherit=True)
        return usual(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]


def raised_in(error: BaseException | None) -> list[tuple[str, int]]:
    """The frames of an error and of those that led to it. Nearest to the first raise is first."""
    frames: list[tuple[str, int]] = []
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        own = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
        frames[:0] = reversed(own)
        error = error.__cause__ or error.__context__
    return frames


def is_deliberate(error: BaseException, script: str, package: Path) -> bool:
    """Whether the script's own test failed, and not a call that it made."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last
    code = last.tb_frame.f_code
    if package in Path(code.co_filename).parents:
        return False
    if isinstance(error, SystemExit):
        return True
    # jax removes its own frames from a traceback, so the last one may only have made a call.
    raises = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return raises and (code.co_filename == script or isinstance(error, AssertionError))


def describe(error: BaseException, script: str, package: Path) -> dict[str, Any]:
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "error": type(error).__name__,
        "built_in": type(error).__module__ == "builtins",
        "deliberate": is_deliberate(error, script, package),
        "handled": type(error.__context__).__name__ if error.__context__ else "",
        "lines": sorted({line for frame, line in frames if frame.f_code.co_filename == script}),
    }


def message_of(error: BaseException, printed: tuple[Any, ...]) -> str:
    """Its first line. An exit with only a code goes by what the script printed last."""
    only_a_code = isinstance(error, SystemExit) and isinstance(error.code, int)
    with suppress(Exception):  # Such as an array that has been deleted since.
        text = " ".join(map(str, printed)) if only_a_code else str(error)
        return text.strip().splitlines()[0][:LONGEST_MESSAGE]
    return ""


def child_of(error: BaseException, tracer: Tracer) -> dict[str, Any] | None:
    """What the error holds of a child process, or None if the script started none."""
    if isinstance(error, subprocess.CalledProcessError):
        captured = error.stderr or error.output or ""
        if isinstance(captured, bytes):
            captured = captured.decode(errors="replace")
        return {"code": error.returncode, "captured": str(captured)[-LONGEST_CAPTURE:]}
    files = [file for file, _ in list(tracer.calls)]
    if subprocess.__file__ not in files:
        return None
    captured = ""
    with suppress(Exception):  # The script may have made the child's output its message.
        captured = str(error)
    return {"code": None, "captured": captured[-LONGEST_CAPTURE:]}


def run_script(script: str, printer: Printer) -> None:
    # runpy would put this module back afterwards, while the script's threads may still need theirs.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = script
    vars(module)["print"] = printer
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(module))


def within(package: Path, rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """The rows that start with a file of the package, with that file's path in the wheel."""
    return [
        (Path(file).relative_to(package.parent).as_posix(), *rest)
        for file, *rest in rows
        if package in Path(file).parents
    ]


def main(order: dict[str, Any]) -> None:
    spec = importlib.util.find_spec(order["package"])
    package = Path(spec.origin).parent if spec and spec.origin else Path(order["package"])
    replace_sources({package.parent / path: text for path, text in order["replaced"].items()})
    watch_import(order["package"], order["record"])
    script = order["script"]
    if order.get("stdout"):
        with Path(order["stdout"]).open("wb") as file:
            os.dup2(file.fileno(), 1)
    os.chdir(order["folder"])
    sys.argv, sys.path[0] = [script], str(Path(script).parent)
    # This is how faulthandler spells the path.
    report("script", script.encode("ascii", "backslashreplace").decode())
    tracer, printer = Tracer(script), Printer()
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    raised: list[tuple[str, int]] = []
    try:
        run_script(script, printer)
    except BaseException as error:
        sys.settrace(None)
        raised = raised_in(error)
        stop = describe(error, script, package)
        stop["child"] = child_of(error, tracer)
        report("stop", json.dumps(stop))
        report("message", message_of(error, printer.last))
        raise
    finally:
        sys.settrace(None)
        calls = [(*place, count) for place, count in dict(tracer.calls).items()]
        trace = {"calls": within(package, calls), "raised": within(package, raised)}
        report("trace", json.dumps(trace))


if __name__ == "__main__":
    main(json.loads(Path(os.environ["JAXBUILD_ORDER"]).read_bytes()))
