"""Reading a log as people have it: of any size, and decorated or wrapped by other tools."""

import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from jaxbuild.support.errors import BadInput
from jaxbuild.support.text import encoding_of, unreadable
from jaxbuild.support.urls import redact

BLOCK = 1 << 17
_MOST_MESSAGES = 10_000
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")
_CONSOLE_WIDTHS = (79, 80, 119, 120)
_TO_SPACES = str.maketrans(dict.fromkeys("\n\t'\"`\\\u2018\u2019\u201c\u201d", " "))

_STARTS = ("Loading:", "Computing main repo mapping:", "INFO: Analyzed", "Starting local Bazel")
_SUCCESS = "Build completed successfully"
_FAILURES = ("Build did NOT complete successfully", "Server terminated abruptly")
_CRASHES = ("Segmentation fault", "Illegal instruction", "Bus error", "terminate called after")
_TRACEBACK = "Traceback (most recent call last)"
_ENDS = (_SUCCESS, *_FAILURES)
_ALARMS = (
    *("rror", "RROR", "fatal", "FATAL", "FAILED", "Exception", "Check fail", "not found"),
    *("Killed", "Aborted", "oom", _TRACEBACK, *_CRASHES, _SUCCESS, *_STARTS, *_FAILURES),
)
_ERROR = re.compile(
    r"\b(?:ERROR|FATAL)(?::| - )|(?:\berror|Error|\bfatal)(?: [A-Z]+\d+| in \w+)? *:(?!:)"
    r"|Exception: |^[\w.]*(?:[a-zA-Z]Error|Exception)$"
    r"|##\[error\]|^(?:[\d :.-]+ )?F(?:\d{4})? \S.*\.cc:\d+\]"
    r"|^(?:\S+ line \d+: +\d+ |\S+: )?(?:Killed|Aborted)(?:$|: \d| \(core|  )"  # A shell's words.
    r"|: command not found|^\S*make(?:\[\d+\])?: \*\*\*|^//\S+ +(?:FAILED|TIMEOUT) in|^FAILED \S+::"
    f"|{'|'.join(_CRASHES)}"
)
_NOT_AN_ERROR = re.compile(r"Build did NOT complete|Build failed\. Not running|\bexcept .*Error:")
# An exception of any name, such as StopIteration or socket.timeout, at the end of a traceback.
_RAISED = re.compile(r"(?:(?:\w+\.)+\w+|[A-Z]\w+)(?:$|:$|: )")
# These say only that something else has failed: Bazel, Nix, pip, Spack and Docker.
_ACTION_FAILED = re.compile(
    r"ERROR: .* failed:|An error occurred during the fetch|error: builder for "
    r"|error: subprocess-exited-with-error|Error: ProcessError|ERROR: failed to solve"
)
_PYTHON_FILE = re.compile(r"\.py\b(?:\", line|:\d|\]| in )")
_INSTALLED_FILE = re.compile(r"(?:site|dist)-packages[/\\]+([\w/\\.-]+?\.py)\b")
# These files only raise the error for a name that their caller asked for.
_MESSENGER = re.compile(r"-packages[/\\]+numpy[/\\]|[/\\]deprecations\.py|<frozen importlib")

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|\(B)")
_PREFIX = re.compile(
    r"""\n(?:[^\t\n]{1,200}\t[^\t\n]{1,200}\t(?=\d{4}-))?  # `gh run view` gives job and step
    (?: [\[(]? (?:\d{4}-\d\d-\d\d[T ])? \d\d:\d\d:\d\d (?:[.,]\d+)? (?:Z|[+-]\d\d:?\d\d)? [\])]?[ ]
      | \#\d+[ ]\d+\.\d+[ ]                                 # docker build
      | E[ ]{3} | \[rank\d+\]:[ ] | \(\w+[ ]pid=\d+\)[ ]    # pytest, torchrun and Ray
      | [ ]*[\w.-]*>[ ]                                     # Nix, and a quotation
      | \[\d+,\d+\]<std\w+>:                                # mpirun
      | [a-z][\w.-]*-\d+[ ]+\|[ ]                           # docker compose
      | [ ]*│[ ]                                            # a frame drawn by rich or conda
    )+""",
    re.VERBOSE,
)
# Spack and srun number the lines. The rest of a wrapped line can begin like that by chance.
_NUMBER = re.compile(r"\n *(?:(?:>> )?\d+ {4}|\d+: )")
_NEW_MESSAGE = re.compile(
    r"  |[A-Z]{4,}: |\[[\d,]+ / |At line:|Target |Use --|\S+(?:\(\d+\)|:\d+): |\S+ : |\w+Error: "
)
# jax's own warnings are kept: they are often all that it says of a plugin that did not load.
_REMARK = re.compile(
    r"""[ ]*(?:\S+[ ]:[ ])?(?:WARNING|DEBUG|INFO):[ ](?!Build[ ]completed|Analyzed|jax|An[ ]NVIDIA)
    | (?:[A-Z]:)?[^:]*(?::\d+)*:[ ](?:Command[ ]line[ ])?(?:warning|note)\b
    | (?:warning|note):
    | [ ]*\+[ ](?:CategoryInfo|FullyQualifiedErrorId)       # PowerShell, for any use of stderr
    | (?:INFO:|I\d{4}[ ]).*[ ]backend[ ]'rocm'              # jax tries it on every machine
    | [ ]*\d+[ ]\|[ ]                                       # source code that a compiler quotes
    """,
    re.VERBOSE,
)
# What a program says and then goes on. XLA logs an error for much that it tries again.
_SURVIVED = re.compile(
    r"""(?:[\d :.-]+[ ])?[IWE](?:\d{4})?[ ].*\.(?:cc|h|py):\d+\]
    | (?:DEBUG|INFO|WARNING|ERROR):\S
    | (?:.*:\d+:[ ])?\w*Warning:
    | (?:\w+[ ])?(?i:warning)\b
    | Exception[ ]ignored | Jax[ ]plugin[ ]configuration[ ]error
    | jaxbuild-check[ ]                                     # the verdict on another check
    """,
    re.VERBOSE,
)
_LONGEST_REMARK = 10_000
_BEFORE_TRACEBACK = ("ERROR:", "Exception ignored", "Jax plugin configuration error")
_OWN_LINE = re.compile(r"\S|  what\(\):")
# rich breaks a long path at the edge of its frame.
_CUT_PATH = re.compile(r"(?!.*\.py:\d)([^\s│\d❱][^│]*[/\\]\S*) │")
_LAST_LINES = 5
_PIECE = re.compile(r"\S.{0,400}\S*")


def flattened(text: str) -> str:
    """The text with a space for each line break and quote. Positions do not change."""
    return text.translate(_TO_SPACES)


@dataclass(frozen=True)
class Log:
    """The messages of a log's last build or run, one a line, without warnings."""

    messages: list[str]

    @classmethod
    def read(cls, stream: IO[bytes]) -> Self:
        """Of a very long build, only the first and the last messages near errors are kept."""
        build: list[str] = []
        ended = False
        for block in _blocks_near_errors(stream):
            for message in _messages(block):
                starts_anew = ended and any(start in message for start in _STARTS)
                if starts_anew or _SUCCESS in message:
                    build, ended = [], False
                if not ended:
                    ended = any(end in message for end in _ENDS)
                build.append(message)
            del build[_MOST_MESSAGES:-_MOST_MESSAGES]
        return cls(build)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with path.open("rb") as stream:
                return cls.read(stream)
        except OSError as error:
            raise unreadable(path, error) from error

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(_messages(text))

    @cached_property
    def text(self) -> str:
        return "\n".join(self.messages)

    @cached_property
    def flat(self) -> str:
        return flattened(self.text)

    @cached_property
    def errors(self) -> list[str]:
        return [self.messages[number] for number in self._error_numbers]

    @cached_property
    def _error_numbers(self) -> list[int]:
        numbers = []
        in_traceback = False
        for number, message in enumerate(self.messages):
            if _is_error(message) or (in_traceback and self._ends_traceback(number)):
                numbers.append(number)
                in_traceback = False
            elif _TRACEBACK in message:
                in_traceback = True
        return numbers

    def _ends_traceback(self, number: int) -> bool:
        """A line of source code can look like an exception, but more of the traceback follows."""
        if not _RAISED.match(self.messages[number]):
            return False
        following = "".join(self.messages[number + 1 : number + 2])
        is_source = self.messages[number - 1].startswith("File ") and (
            following.startswith(("File ", "^", "~")) or _RAISED.match(following)
        )
        return not is_source

    @property
    def succeeded(self) -> bool:
        """Whatever follows Bazel's last word could be a failure that has no known form."""
        return not self.errors and _SUCCESS in "".join(self.messages[-1:])

    @property
    def last_lines(self) -> str:
        return "\n".join(quoted(message) for message in self.messages[-_LAST_LINES:])

    @property
    def first_error(self) -> str | None:
        """If Bazel says only that a tool failed, the tool's first error follows on a new line."""
        if not self.errors:
            return None
        count = 2 if _ACTION_FAILED.search(self.errors[0]) else 1
        return "\n".join(quoted(error) for error in self.errors[:count]) or None

    def lines_of(self, match: re.Match[str]) -> str:
        first = self.text.count("\n", 0, match.start())
        last = self.text.count("\n", 0, match.end())
        return quoted(" ".join(self.messages[first : last + 1]))

    def frame_at(self, position: int) -> str:
        """The line that names the file which raised the error at this place, or the next error."""
        start = self.text.count("\n", 0, position)
        errors = set(self._error_numbers)
        frame = ""
        for number, message in enumerate(self.messages):
            if _PYTHON_FILE.search(message) and not _MESSENGER.search(message):
                frame = message
            elif frame and number >= start and number in errors:
                break
        return frame

    def package_at(self, position: int) -> str | None:
        """The name by which that file's package is imported. Its project may have another."""
        file = installed_file(self.frame_at(position))
        return file.partition("/")[0].removesuffix(".py") or None


def installed_file(frame: str) -> str:
    """The path below site-packages of the file that a frame names, or else an empty string."""
    file = _INSTALLED_FILE.search(frame)
    return re.sub(r"[/\\]+", "/", file[1]) if file else ""


def fatal_lines(output: str) -> Iterator[str]:
    """The lines of a script's output that may say why it failed.

    Warnings and logged errors are left out, with their tracebacks, and so is quoted source code.
    """
    follows_remark = in_logged_traceback = False
    for line in _ESCAPE.sub("", output).splitlines():
        if line.startswith(_TRACEBACK):
            in_logged_traceback = follows_remark
        elif _OWN_LINE.match(line):
            is_remark = bool(_SURVIVED.match(line))
            if not is_remark and not in_logged_traceback:
                yield line
            in_logged_traceback = False
            follows_remark = line.startswith(_BEFORE_TRACEBACK)


def _is_error(message: str) -> bool:
    return bool(_ERROR.search(message)) and not _NOT_AN_ERROR.search(message)


def _blocks_near_errors(stream: IO[bytes]) -> Iterator[str]:
    """The blocks that may hold an error or a build's end, their neighbours, and the last two."""
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    if buffered.peek().startswith(_ARCHIVES):
        raise BadInput("This is an archive, not a log.", "Unpack it, and name the log inside.")
    passed_over: deque[str] = deque(maxlen=2)
    follows_alarm = False
    with io.TextIOWrapper(buffered, encoding_of(buffered.peek()), errors="replace") as text:
        while block := text.read(BLOCK) + text.readline(BLOCK):
            # PowerShell's >> appends UTF-16 to any file, which leaves zeros between the letters.
            passed_over.append(block.replace("\0", ""))
            alarm = any(word in passed_over[-1] for word in _ALARMS)
            if alarm or follows_alarm:
                yield "".join(passed_over)
                passed_over.clear()
            follows_alarm = alarm
    yield "".join(passed_over)


def _messages(block: str) -> list[str]:
    """The block's lines as their programs wrote them, without warnings and other remarks."""
    block = _ESCAPE.sub("", block).replace("\N{NO-BREAK SPACE}", " ").replace("\ufeff", "")
    block = _PREFIX.sub("\n", "\n" + block)
    unnumbered, count = _NUMBER.subn("\n", block)
    if count > block.count("\n") / 3:
        block = unnumbered
    lines = block.split("\n")
    messages = []
    for line in _unwrap(_with_whole_paths(lines)):
        # A line that is longer than any remark is many messages that have lost their line breaks.
        if len(line) > _LONGEST_REMARK or not _REMARK.match(line):
            messages += _PIECE.findall(line.rstrip(" │"))
    return messages


def _with_whole_paths(lines: list[str]) -> list[str]:
    joined: list[str] = []
    for line in lines:
        cut = joined and joined[-1].endswith(" │") and _CUT_PATH.fullmatch(joined[-1])
        if cut:
            joined[-1] = cut[1] + line
        else:
            joined.append(line)
    return joined


def _unwrap(lines: list[str]) -> list[str]:
    """Undo wrapping. A console fills each line; PowerShell ends one with a word and its space."""
    width = max(map(len, lines))
    filled = {line for line in lines if len(line) == width and not line.endswith("│")}
    in_console = bool(filled) and (width in _CONSOLE_WIDTHS or len(filled) > 2)
    if width > max(_CONSOLE_WIDTHS) and not in_console:
        return lines
    joined: list[str] = []
    last = ""
    for line in lines:
        overflows = last.endswith(" ") and len(last) + len(line.partition(" ")[0]) >= width
        was_wrapped = overflows or (in_console and last in filled)
        if was_wrapped and _can_continue(joined, line):
            joined[-1] += line
        else:
            joined.append(line)
        last = line
    return joined


def _can_continue(before: list[str], line: str) -> bool:
    if not before or _NEW_MESSAGE.match(line):
        return False
    # A warning that fills its line by chance must not hide an error on the next.
    return not ("rror" in line and _REMARK.match(before[-1]))


def quoted(message: str) -> str:
    """A message as text that is safe to print and to share."""
    # A word that was cut short could hold half of a password, which redaction would not know.
    message = re.sub(r"(?<!\S)\S{500,}", "[...]", message)
    return redact(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", message).strip())
