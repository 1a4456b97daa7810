"""Whether a given Python can compile a file, told without that Python.

The running interpreter knows only its own grammar. Ruff's parser knows the older and the newer
ones, so a build needs no second interpreter, and works offline.
"""

import json
import os
import re
import sys
import tempfile
import threading
import warnings
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path

from ruff import find_ruff_bin

from jaxbuild.support.errors import BuildFailed
from jaxbuild.support.host import Python
from jaxbuild.tools import processes
from jaxbuild.tools.patching.file_trees import Tree

_RUNNING = sys.version_info.minor
_RUFF_OLDEST, _RUFF_NEWEST = 7, 15
# Errors of CPython's compiler that Ruff counts as rules, such as `return` outside a function.
_COMPILER_RULES = (
    "F404,F406,F407,F621,F622,F701,F702,F704,F706,F707,PLE0115,PLE0117,PLE0118,PLE1142,PLE1700"
)
_DECLARATIONS = re.compile(r"PKG-INFO|[^/]+\.dist-info/(METADATA|WHEEL)")
_LOWER_BOUND = re.compile(rb"(?m)^Requires-Python:.*?(?:>=?|~=|==) *3\.(\d+)")
_INTERPRETER_TAG = re.compile(rb"(?m)^Tag: *cp3(\d+)-")
_WARNINGS = threading.Lock()


def oldest_python(tree: Tree) -> Python:
    """The oldest Python that a wheel or an sdist installs on, or else the running one."""
    text = b"\n".join(tree.read(path) for path in tree.paths() if _DECLARATIONS.fullmatch(path))
    lower_bounds = [int(minor) for minor in _LOWER_BOUND.findall(text)]
    tagged = [int(minor) for minor in _INTERPRETER_TAG.findall(text)]
    if tagged:
        lower_bounds.append(min(tagged))
    return Python(3, max(lower_bounds, default=_RUNNING))


@lru_cache(maxsize=64)
def syntax_error(source: bytes, python: Python) -> str | None:
    """The first reason why `python` cannot compile the file, with its line."""
    try:
        text = decode_source(source)
    except UnicodeDecodeError as error:
        return _with_line(f"invalid {error.encoding}", source.count(b"\n", 0, error.start) + 1)
    except SyntaxError as error:
        return _with_line(error.msg, 1)
    if "\0" in text:
        return _with_line("a null byte", text.count("\n", 0, text.index("\0")) + 1)
    error_here = _compiler_error(text)
    may_be_too_new = not error_here and python.minor < _RUNNING
    may_be_valid_there = error_here and python.minor > _RUNNING
    if may_be_too_new or may_be_valid_there:
        return _ruff_error(text, python)
    return error_here


def _with_line(message: str, line: int | None) -> str:
    return f"{message}, on line {line or 1}"


def _compiler_error(text: str) -> str | None:
    with _WARNINGS, warnings.catch_warnings(action="ignore"):
        try:
            compile(text, "patched", "exec", dont_inherit=True)
        except SyntaxError as error:
            return _with_line(error.msg, error.lineno)
        except (RecursionError, MemoryError):
            return "its expressions are nested too deeply"
    return None


def _ruff_error(text: str, python: Python) -> str | None:
    target = f"py3{min(max(python.minor, _RUFF_OLDEST), _RUFF_NEWEST)}"
    command = [find_ruff_bin(), "check", "--isolated", "--no-cache", "--ignore-noqa", "--quiet"]
    command += ["--exit-zero", "--output-format=json-lines", "--output-file=errors"]
    command += [f"--select={_COMPILER_RULES}", f"--target-version={target}", "patched.py"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "patched.py").write_text(text, encoding="utf-8")
        finished = processes.run(command, cwd=Path(folder), env=os.environ)
        if not finished.ok:
            raise BuildFailed(
                f"Ruff could not check a patched file: {finished.tail}",
                "Reinstall jaxbuild together with its dependencies.",
            )
        errors = [json.loads(line) for line in Path(folder, "errors").read_bytes().splitlines()]
    if not errors:
        return None
    return _with_line(errors[0]["message"], errors[0]["location"]["row"])
