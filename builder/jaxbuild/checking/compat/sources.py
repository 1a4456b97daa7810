"""Finding Python files and notebooks, and parsing them as people really save them."""

import ast
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from jaxbuild.support.text import encoding_of, parse_json, read_bytes

_IMPORTS_JAX = re.compile(r"(?:from|import|,)[\s\\]*jax\b")
_SUFFIXES = (".py", ".pyw", ".ipynb")
_NOT_THE_PROJECT = ("__pycache__", "node_modules", "site-packages", "dist-packages")
_MARKS_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# IPython's commands whose argument, or the rest of whose cell, is Python.
_RUNS_PYTHON = "(?:time|timeit|prun|memit|capture|debug)"
_MAGIC_CELL = re.compile(r"\A(?:\s*#.*\n)*\s*%%(\w+)")
_TIMED_LINE = re.compile(rf"(\s*(?:\w+ *= *)?)%{_RUNS_PYTHON}(?: +-[nrp] *\d+| +-[a-z]+)* +(.+)")
_COMMAND = re.compile(r"(\s*(?:[\w, ]+= *)?)[%!?]")
_BARE_COMMAND = re.compile(r"(\s*)(?:[\w.*]+\?\??|(?:pip3?|conda|cd|ls) +[^ =].*)\s*")


@dataclass(frozen=True)
class Cell:
    """A cell of a notebook, or a whole Python file."""

    number: int | None
    """Counted from 1, with the text cells. None for a Python file."""
    tree: ast.Module


@dataclass(frozen=True)
class Source:
    cells: list[Cell]
    fault: str = ""
    """Why some or all of it could not be read."""


def files_in(path: Path, unread: dict[Path, str]) -> Iterator[Path]:
    """A file counts whatever its name is. Folders that cannot be listed are added to `unread`."""
    if not os.path.isdir(path):  # noqa: PTH112
        yield path
        return

    def note(error: OSError) -> None:
        unread[Path(error.filename)] = str(error.strerror)

    for folder, children, names in os.walk(path, onerror=note):
        children[:] = sorted(name for name in children if _is_the_project(Path(folder, name)))
        for name in sorted(names):
            # macOS leaves files that start with ._ on other systems' disks.
            if not name.endswith(_SUFFIXES) or name.startswith("._"):
                continue
            file = Path(folder, name)
            if os.path.isfile(file):  # noqa: PTH113
                yield file
            else:  # Reading a pipe would wait for ever.
                unread[file] = "It is a broken link, or not a plain file"


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS_AN_ENVIRONMENT)


def _is_the_project(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_THE_PROJECT:
        return False
    return not is_environment(folder)


def read_source(file: Path, parse_all: bool) -> Source:
    """A file that never imports jax has no cells. Raises BadInput if it cannot be opened."""
    text = _decode(read_bytes(file))
    imports_jax = "jax" in text and bool(_IMPORTS_JAX.search(text))
    if not (imports_jax or parse_all):
        return Source([])
    if file.suffix == ".ipynb":
        try:
            return _read_notebook(parse_json(text))
        except (ValueError, LookupError, TypeError, AttributeError):
            return Source([], "It is not a Jupyter notebook")
    try:
        tree = _parse(text)
    except SyntaxError as error:
        return Source([], _describe(error))
    return Source([Cell(None, tree)] if imports_jax else [])


def _decode(data: bytes) -> str:
    encoding = encoding_of(data)
    if encoding == "utf-8":
        with suppress(SyntaxError, ValueError, LookupError):
            return decode_source(data)
    # The names of jax are ASCII, so a wrong guess spoils only comments and strings.
    return re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))


def _read_notebook(notebook: Any) -> Source:
    if "worksheets" in notebook:  # The format before 2015.
        notebook = notebook["worksheets"][0]
    cells, faults = [], []
    for number, cell in enumerate(notebook["cells"], start=1):
        if cell["cell_type"] != "code":
            continue
        text = "".join(cell.get("source") or cell.get("input") or "").replace("\r\n", "\n")
        magic = _MAGIC_CELL.match(text)
        if magic and not re.fullmatch(_RUNS_PYTHON, magic[1]):
            continue
        try:
            cells.append(Cell(number, _parse(textwrap.dedent(text))))
        except SyntaxError as error:
            faults.append(f"Cell {number}: {_describe(error)}")
    return Source(cells, ". ".join(faults))


def _describe(error: SyntaxError) -> str:
    place = f"Line {error.lineno}" if error.lineno else "It"
    return f"{place} is not Python {sys.version_info.major}.{sys.version_info.minor}: {error.msg}"


def _parse(text: str) -> ast.Module:
    """Python, with IPython's commands or with newer syntax than this interpreter has.

    Only a line that the parser refuses is taken for a command: `%` also starts lines of Python.
    """
    lines = text.split("\n")
    while True:
        try:
            return _parse_plain("\n".join(lines))
        except SyntaxError as error:
            if _replace_command(lines, (error.lineno or 0) - 1):
                continue
            older = _in_older_syntax("\n".join(lines))
            if older is None:
                raise
            return _parse_plain(older)


def _parse_plain(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it is nested too deeply") from error


def _replace_command(lines: list[str], position: int) -> bool:
    """Turn one of IPython's commands into Python, on the same lines. False if there is none."""
    if not 0 <= position < len(lines):
        return False
    line = lines[position]
    if timed := _TIMED_LINE.fullmatch(line):
        lines[position] = timed[1] + timed[2]
    elif command := _COMMAND.match(line) or _BARE_COMMAND.fullmatch(line):
        lines[position] = f"{command[1]}None"
    else:
        return False
    while line.endswith("\\") and not timed and position + 1 < len(lines):
        position += 1
        line, lines[position] = lines[position], ""
    return True


def _in_older_syntax(text: str) -> str | None:
    """Code for Python 3.12 and later, without what is new there. None if it is not such code."""
    import libcst  # It is slow to import, and seldom needed.

    class Older(libcst.CSTTransformer):
        def on_leave(self, original_node: Any, node: Any) -> Any:
            match type(node).__name__:
                case "FunctionDef" | "ClassDef" if node.type_parameters:
                    return node.with_changes(type_parameters=None)
                case "TypeAlias":  # Its value is worked out only when it is asked for.
                    return libcst.Pass()
                case "FormattedString" | "TemplatedString":
                    lines = module.code_for_node(original_node).count("\n")
                    value = '"""' + "\n" * lines + '"""'
                    return libcst.SimpleString(value, lpar=node.lpar, rpar=node.rpar)
            return node

    try:
        module = libcst.parse_module(text)
        return module.visit(Older()).code
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError, ValueError):
        return None
