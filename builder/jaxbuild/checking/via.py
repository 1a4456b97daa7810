"""Sending a kit through a command such as ssh or srun, and bringing its results back.

Only plain words are added to the command, because ssh gives them to a shell and srun does not.
They start an interactive Python, which is sent receiver.py as one line, and then the kit.
If the path of that Python is not a plain word, they start `sh`, which is told to become Python.
"""

import base64
import json
import os
import queue
import re
import shlex
import shutil
import subprocess
import threading
import zlib
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from jaxbuild.formats.wheel_set import Via
from jaxbuild.support.errors import (
    BadInput,
    ConnectionFailed,
    ExitCode,
    JaxbuildError,
    MachineLacks,
)
from jaxbuild.support.progress import Advance, Progress
from jaxbuild.support.urls import redact
from jaxbuild.target import receiver
from jaxbuild.target.child_process import read_lines
from jaxbuild.target.fitness import require_not_killed

LONGEST_SILENCE = 120
"""In seconds, once the far end has answered. Before that, a job may wait in a queue for days."""

_COUNT = re.compile(r": (\d+) of (\d+)$")
# After an error, an interactive Python would wait for ever. And a terminal cuts long lines, so only
# a short one can say that there is a terminal.
_FIRST_LINE = (
    "import os, sys; "
    "sys.excepthook = lambda _, error, __: (os.write(2, ascii(error).encode()), os._exit(1)); "
    f"_ = os.write(1, b'\\n{receiver.MARK}%s\\n' % (b'terminal' if os.isatty(0) else b'python'))\n"
)
_PYTHON_OPTIONS = ("-I", "-S", "-i", "-q")
_SPLIT_BY_A_SHELL = re.compile(r"""[\s()\[\]&;|<>'"]""")
_SET_A_VARIABLE = "To set a variable there, end the --via command with `env NAME=VALUE`."


def run_kit(
    via: Via, files: Mapping[str, Path | bytes], windows: bool, progress: Progress
) -> bytes:
    """Run the kit that has these files, and return its results file."""
    usual_python = "python" if windows else "python3"
    python = via.python or usual_python
    through_sh = not windows and bool(_SPLIT_BY_A_SHELL.search(python))
    start = ["sh", "-s"] if through_sh else [python, *_PYTHON_OPTIONS]
    pipe = subprocess.PIPE
    # It keeps the terminal, on which ssh may ask for a password.
    process = subprocess.Popen([*via.words, *start], stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        with progress.task(f"Running the checks through {via.words[0]}") as advance:
            program = Path(via.words[0]).name
            conversation = _Conversation(process, program, python, through_sh, progress)
            return conversation.hold(files, advance)
    finally:
        _hang_up(process)


def _line_for_sh(python: str) -> bytes:
    """It answers only when it has read the whole line, so sh reads nothing meant for Python."""
    home = "~/" if python.startswith("~/") else ""
    command = home + shlex.join([python.removeprefix(home), *_PYTHON_OPTIONS])
    return os.fsencode(f"printf '\\n{receiver.MARK}%s\\n' sh; exec {command}\n")


class _Conversation:
    def __init__(
        self,
        process: subprocess.Popen[bytes],
        program: str,
        python: str,
        through_sh: bool,
        progress: Progress,
    ) -> None:
        self._process, self._program, self._progress = process, program, progress
        self._python, self._through_sh = python, through_sh
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._said: deque[str] = deque(maxlen=8)
        self._sh_started, self._python_started = threading.Event(), threading.Event()
        self._ready = threading.Event()

    def hold(self, files: Mapping[str, Path | bytes], advance: Advance) -> bytes:
        for pipe in (self._process.stdout, self._process.stderr):
            threading.Thread(target=self._listen, args=(pipe,), daemon=True).start()
        threading.Thread(target=self._send, args=(files,), daemon=True).start()
        pieces, code, open_pipes = [], None, 2
        while open_pipes:
            timeout = LONGEST_SILENCE if self._ready.is_set() else None
            try:
                line = self._lines.get(timeout=timeout)
            except queue.Empty:
                if code is not None:
                    break
                raise self._lost(f"was silent for {LONGEST_SILENCE} s") from None
            if line is None:
                open_pipes -= 1
                continue
            match line.partition(receiver.MARK)[2].split():
                case ["terminal"]:
                    raise BadInput(
                        f"{self._program} opened a terminal, which would damage the kit.",
                        "Leave out ssh's -t, srun's --pty or the like.",
                    )
                case ["sh"]:
                    self._sh_started.set()
                case ["python"]:
                    self._python_started.set()
                case ["full"]:
                    raise MachineLacks(
                        "The remote machine's temporary folder has no room for the kit.",
                        "Free some space there, or set TMPDIR to a folder on another disk. "
                        + _SET_A_VARIABLE,
                    )
                case ["ready"] if self._ready.is_set():
                    raise BadInput(
                        f"{self._program} started Python more than once.",
                        "Ask for one task, as with srun --ntasks=1.",
                    )
                case ["ready"]:
                    self._ready.set()
                case ["results", piece]:
                    pieces.append(piece)
                case ["done", number]:
                    code = int(number)
                case []:
                    self._hear(line, advance)
        return self._results(pieces, code)

    def _listen(self, pipe: IO[bytes]) -> None:
        read_lines(pipe, self._lines.put)
        self._lines.put(None)

    def _hear(self, line: str, advance: Advance) -> None:
        text = "".join(filter(str.isprintable, line.replace(">>> ", ""))).strip()
        count = _COUNT.search(text)
        if count:
            advance(int(count[1]), int(count[2]))
        elif text:
            self._said.append(redact(text)[:400])
            if not self._ready.is_set():  # Such as "job 7 queued and waiting for resources".
                self._progress.note(text)

    def _send(self, files: Mapping[str, Path | bytes]) -> None:
        stdin = self._process.stdin
        assert stdin
        source = base64.b64encode(Path(receiver.__file__).read_bytes())
        # Each waits for its answer: a terminal would echo the receiver, and until that runs, the
        # interpreter would take the kit for more Python.
        steps = [
            (_FIRST_LINE.encode(), self._python_started),
            (b"exec(__import__('base64').b64decode(b'%s'))\n" % source, self._ready),
        ]
        if self._through_sh:
            steps.insert(0, (_line_for_sh(self._python), self._sh_started))
        with suppress(OSError, ValueError):  # The reader sees that the connection has ended.
            for line, answered in steps:
                stdin.write(line)
                stdin.flush()
                while not answered.wait(0.1):
                    if self._process.poll() is not None:
                        return
            for name, content in files.items():
                size = len(content) if isinstance(content, bytes) else content.stat().st_size
                stdin.write(json.dumps([name, size]).encode() + b"\n")
                if isinstance(content, bytes):
                    stdin.write(content)
                else:
                    with content.open("rb") as file:
                        shutil.copyfileobj(file, stdin)
            stdin.write(b"\n")
            stdin.flush()

    def _results(self, pieces: list[str], code: int | None) -> bytes:
        if not self._ready.is_set():
            naming = "If Python has another name there, give it with --via-python."
            if not self._through_sh and _SPLIT_BY_A_SHELL.search(self._python):
                naming = (
                    "Over ssh, a path on Windows needs quotes of its own: '\"C:\\A B\\python\"'."
                )
            raise ConnectionFailed(
                self._with_last_words(
                    f"{self._program} did not start Python on the remote machine."
                ),
                "Check that the command works by hand, and that it passes its standard input on. "
                + naming,
            )
        if code in (ExitCode.BAD_INPUT, ExitCode.MACHINE_LACKS):
            raise MachineLacks(
                self._with_last_words("The kit cannot run on the remote machine."),
                "Choose another machine with --via, or another Python with --via-python. "
                + _SET_A_VARIABLE,
            )
        if code is not None:
            require_not_killed("run.py", code)
        with suppress(ValueError, zlib.error):
            return zlib.decompress(base64.b64decode("".join(pieces)))
        raise self._lost("ended before the results had come back")

    def _lost(self, how: str) -> JaxbuildError:
        return ConnectionFailed(
            self._with_last_words(f"The connection through {self._program} {how}."),
            "Nothing was recorded, so run the command again. For a long run, copy a kit there "
            "instead: see `jaxbuild kit --help`.",
        )

    def _with_last_words(self, message: str) -> str:
        return "\n  ".join([message, *self._said])


def _hang_up(process: subprocess.Popen[bytes]) -> None:
    """The far end stops and cleans up when its input ends."""
    assert process.stdin
    # Closing waits for a write that is under way, and on a dead connection that never ends.
    threading.Thread(target=_close, args=(process.stdin,), daemon=True).start()
    for stop in (process.terminate, process.kill):
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        stop()
    process.wait()


def _close(pipe: IO[bytes]) -> None:
    with suppress(OSError):
        pipe.close()
