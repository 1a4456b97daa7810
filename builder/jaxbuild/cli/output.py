"""Printing: results to stdout, and errors and progress to stderr."""

import io
import json
import os
import re
import shutil
import sys
import textwrap
import threading
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TextIO

import click

from jaxbuild.support.disks import full_folder, is_no_room
from jaxbuild.support.errors import BadInput, Interrupted, JaxbuildError, MachineLacks
from jaxbuild.support.progress import Advance, Progress
from jaxbuild.support.urls import redact
from jaxbuild.support.wording import inert

_COLOURS = {"passed": "green", "failed": "bold red", "not-run": "yellow"}
_LONGEST_CAUSE = 400
# A command in backticks, one that ends its line, and an option with its value.
_TO_COPY = re.compile(r"`[^`]+`|(?:^|(?<=: ))(?:jaxbuild|pip|uv|apt-get) .*|--[a-z-]+ \S+")
_SECONDS_BETWEEN_PROGRESS_LINES = 30

_Unit = Literal["bytes", "items"]


def echo(text: object = "", *, err: bool = False) -> None:
    """Print a line. It may hold what a probe, a log or a server wrote, so it is made inert."""
    click.echo(inert(str(text)), err=err)


def say(text: object, *, indent: int = 0, label: str = "", err: bool = False) -> None:
    """Print sentences, after a `label` in red. Only a terminal gets wrapped lines."""
    if label:
        click.secho(inert(label), fg="red", bold=True, nl=False, err=err)
        echo(_wrap(f"{label} {text}", "  ", err=err)[len(label) :], err=err)
        return
    margin = " " * indent
    echo(_wrap(textwrap.indent(str(text), margin), margin, err=err), err=err)


def print_labelled(lines: Sequence[tuple[str, str]]) -> None:
    """Each text after its label. A text with no label continues the one before it."""
    width = max((len(label) for label, _ in lines), default=0) + len(": ")
    margin = " " * width
    for label, text in lines:
        start = f"{label}:".ljust(width) if label else margin
        echo(_wrap(start + text.replace("\n", f"\n{margin}"), margin))


def _wrap(text: str, margin: str, *, err: bool = False) -> str:
    """Nothing that people copy is broken: neither a command nor a path."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return text
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    lines = []
    for line in inert(text).split("\n"):
        words = line.lstrip(" ")
        joined = _TO_COPY.sub(lambda found: found[0].replace(" ", "\0"), words)
        lines.append(wrapper.fill(line.removesuffix(words) + joined).replace("\0", " "))
    return "\n".join(lines)


def shorten(text: str) -> str:
    """A long text keeps its start, and its last sentence, which often gives the verdict."""
    if len(text) <= _LONGEST_CAUSE:
        return text
    start = text[: _LONGEST_CAUSE * 2 // 3].rsplit(maxsplit=1)[0]
    end = re.split(r"[.!?] |\n", text)[-1].strip()
    is_whole_sentence = end[:1].isupper() and len(end) <= _LONGEST_CAUSE // 3
    return f"{start} [...] {end}" if is_whole_sentence else f"{start} [...]"


def keep_log(text: str) -> Path | None:
    """Write a new log, which only this user can read. It stays until the cache is pruned.

    If it cannot be written, or would be lost with a CI job's machine, the text is printed instead.
    """
    import tempfile  # `--help` need not wait for these imports.

    from jaxbuild.formats.privacy import hide_private
    from jaxbuild.tools.cache import Cache

    text = inert(hide_private(text))
    if os.environ.get("GITHUB_ACTIONS"):
        echo(text, err=True)
        return None
    try:
        folder = Cache.locate(os.environ).folder("logs")
        handle, name = tempfile.mkstemp(".log", time.strftime("%Y%m%d-"), folder)
        with os.fdopen(handle, "w", encoding="utf-8", errors="backslashreplace") as log:
            log.write(f"{text}\n")
    except (OSError, MachineLacks):
        echo(text, err=True)
        return None
    return Path(name)


def print_json(document: dict[str, object]) -> None:
    text = json.dumps({"schema": 1, **document}, indent=2)
    click.echo(re.sub(r"#(?=#\w*\[)", r"\\u0023", text))  # The same JSON, but no command for CI.


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Cells are plain text. Only a terminal gets wrapped lines, so a log can be searched."""
    inert_rows = []
    for row in rows:
        inert_rows.append([inert(cell) for cell in row])
    if sys.stdout.isatty():
        _print_wrapped_table(headings, inert_rows)
    else:
        _print_plain_table(headings, inert_rows)


def _print_plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [headings]
    for row in rows:
        lines.append([cell.replace("\n", "; ") for cell in row])
    columns = zip(*lines, strict=True)
    widths = [max(map(len, column)) for column in columns]
    for line in lines:
        cells = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        echo("  ".join(cells).rstrip())


def _print_wrapped_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        # The first column holds names, which people copy.
        table.add_column(heading, overflow="fold", no_wrap=position == 0)
    for row in rows:
        cells = [Text(cell, _COLOURS.get(cell, "")) for cell in row]
        table.add_row(*cells)
    Console(highlight=False).print(table)


def format_size(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.1f} MB"


def error_as_json(error: JaxbuildError) -> dict[str, object]:
    message, remedy = redact(error.message), redact(error.remedy)
    return {"code": int(error.code), "message": message, "remedy": remedy}


def print_error(error: JaxbuildError, *, as_json: bool) -> None:
    if as_json:
        print_json({"error": error_as_json(error)})
    explain_error(error, "error:", err=True)


def explain_error(error: JaxbuildError, label: str, *, err: bool) -> None:
    """Its cause and its remedy, and the log that has the rest."""
    message = redact(error.message)
    if error.output:
        message = shorten(message)
    say(f"{message}\n{redact(error.remedy)}", label=label, err=err)
    log = keep_log(error.output) if error.output else None
    if log:
        say(f"The full output is in {log}", err=err)


def report_error(caught: BaseException, *, as_json: bool) -> int:
    """Print any exception as an error with a next step, and return its exit code."""
    if os.environ.get("JAXBUILD_TRACEBACK"):
        raise caught
    error = _as_jaxbuild_error(caught)
    print_error(error, as_json=as_json)
    return error.code


def _as_jaxbuild_error(error: BaseException) -> JaxbuildError:
    match error:
        case JaxbuildError():
            return error
        case KeyboardInterrupt() | click.Abort():
            return Interrupted("Interrupted.", "Run the command again to continue from the cache.")
        case click.ClickException():
            context = getattr(error, "ctx", None)
            command = context.command_path if context else "jaxbuild"
            return BadInput(error.format_message(), f"See `{command} --help`.")
        case OSError() if is_no_room(error):
            from jaxbuild.tools.cache import disk_is_full  # `--help` need not wait for its imports.

            return disk_is_full(full_folder(error), os.environ)
        case FileNotFoundError() if not _has_working_folder():
            return MachineLacks(
                "The current folder has been deleted.", "Change to a folder that exists."
            )
        case MemoryError():
            return MachineLacks(
                "There is not enough memory.", "Close other programs, or raise the memory limit."
            )
        case UnicodeEncodeError():
            start, end = max(error.start - 60, 0), error.end + 20
            excerpt = redact(error.object)[start:end]
            return BadInput(
                f"A name is not valid {error.encoding} text: {excerpt!a}.",
                "Rename that file or folder, or use a UTF-8 locale, such as LC_ALL=C.UTF-8.",
            )
        case OSError(filename=str() | os.PathLike()):
            return MachineLacks(
                f"Cannot use {error.filename2 or error.filename}: {error.strerror}.",
                "Check the path and its permissions. Set JAXBUILD_CACHE to move the cache.",
            )
    return JaxbuildError(
        f"Internal error: {type(error).__name__}: {error}",
        "Please report it, with the output of a run with JAXBUILD_TRACEBACK=1.",
        output="".join(traceback.format_exception(error)),
    )


def _has_working_folder() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return False
    return True


def only_the_last(option: str, *, builds: bool) -> str:
    """The warning for an option that takes one value and was given several."""
    text = f"{option} takes one value and was given more than once. Only the last is used."
    if builds and option.lstrip("-") in ("platform", "jax", "python"):
        return f"{text} To build several sets, see `jaxbuild build` and `jaxbuild matrix`."
    return f"{text} To use each value, run the command once for each."


class Sink(io.FileIO):
    """A stream that may be closed, full, or read by a program that has gone.

    It keeps its first error and drops all that follows, so that the command can finish.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        if not self.error:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def prepare_streams() -> Sink:
    """Replace the standard streams. Returns the file under stdout, which knows if it failed."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            # This takes the free number, so no other file can. Writing to it fails.
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BytesIO())
    out = Sink(1, "w", closefd=False)
    err = Sink(2, "w", closefd=False)
    sys.stdout = _text_stream(out, sys.stdout)
    sys.stderr = _text_stream(err, sys.stderr)
    return out


def _text_stream(sink: Sink, stream: TextIO | None) -> TextIO:
    if sys.platform == "win32" and stream and stream.isatty():  # A console is not a plain file.
        return stream
    encoding = stream.encoding if stream else "utf-8"
    # A file's name goes out as the bytes that came in, even if they are not valid text.
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    return io.TextIOWrapper(io.BufferedWriter(sink), encoding, errors, line_buffering=True)


def stderr_progress() -> Progress:
    return _ProgressBars() if sys.stderr.isatty() else _ProgressLines()


def _amount(done: int, total: int | None, unit: _Unit) -> str:
    show = format_size if unit == "bytes" else str
    if total:
        return f"{show(done)} of {show(total)}"
    return show(done)


class _ProgressLines(Progress):
    def note(self, text: str) -> None:
        echo(redact(text), err=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    @contextmanager
    def task(self, title: str, unit: _Unit = "items") -> Iterator[Advance]:
        self.note(title)
        last = time.monotonic()

        def advance(done: int, total: int | None) -> None:
            nonlocal last
            if time.monotonic() - last >= _SECONDS_BETWEEN_PROGRESS_LINES:
                last = time.monotonic()
                self.note(f"{title}: {_amount(done, total, unit)}")

        yield advance


class _ProgressBars(_ProgressLines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._lock = threading.Lock()
        self._bars = progress.Progress(
            progress.SpinnerColumn("line"),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TextColumn("{task.fields[amount]}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def note(self, text: str) -> None:
        self._bars.console.print(inert(redact(text)), markup=False, highlight=False, emoji=False)

    @contextmanager
    def task(self, title: str, unit: _Unit = "items") -> Iterator[Advance]:
        with self._lock:
            bar = self._bars.add_task(inert(redact(title)), total=None, amount="")
            self._bars.start()

        def advance(done: int, total: int | None) -> None:
            self._bars.update(bar, completed=done, total=total, amount=_amount(done, total, unit))

        try:
            yield advance
        finally:
            with self._lock:
                self._bars.remove_task(bar)
                if not self._bars.tasks:
                    self._bars.stop()
