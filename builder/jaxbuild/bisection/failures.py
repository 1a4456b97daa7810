"""How a run of the script failed, and whether two runs failed in the same way."""

import re
from dataclasses import dataclass
from typing import Any, Self

from jaxbuild.runners.driver import JobResult

ERROR_LINE = re.compile(r"(?m)^(?:\w+\.)*(\w*(?:Error|Exception))(?::.*)?$")
"""The line of a traceback that names the exception."""

_HANG = "hang"
_FAILED_TEST = re.compile(r"(?m)^(?:FAIL:|ERROR:|FAILED) (\S*test\S*)")
_PYTEST_ERROR = re.compile(r"(?m)^E {3,}(?=\S)")
_PATH = re.compile(r"\S*[/\\]\S*")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_OPEN_BRACKET = re.compile(r"[(\[{].*")
_QUOTED = re.compile(r"""(?<!\w)(['"]).*?\1""")
_WORD = re.compile(r"(?<!\w)[^\W\d]\w*")
_VALUE_WORDS = {"nan", "inf", "nanj", "infj", "true", "false", "none", "array", "devicearray"}


@dataclass(frozen=True)
class Failure:
    """The parts of a failure that stay the same from one release to the next."""

    ending: str
    """`hang`, or the exit code or signal."""
    in_import: bool = False
    """Whether the project's own import did not finish."""
    lines: tuple[int, ...] = ()
    """The script's lines in the traceback."""
    error: str = ""
    """The name of the exception's class."""
    handled: str = ""
    """That of an exception which the script caught or printed before it gave up."""
    tests: frozenset[str] = frozenset()
    """Those that unittest or pytest reported as failed."""
    words: tuple[str, ...] = ()
    """Those of the message, without values and paths."""
    deliberate: bool = False
    """Whether the script's own test failed, and not a call that it made."""
    built_in: bool = False
    """Whether the exception's class is one of Python's own."""

    @classmethod
    def of(cls, result: JobResult, stop: Any, message: str, *, in_import: bool) -> Self:
        """`stop` is what script_tracer.py saw of the exception that ended the script, or None."""
        if result.stopped_after is not None:
            return cls(_HANG, in_import)
        ending = str(result.returncode)
        if result.returncode < 0 or not stop:
            return cls(ending, in_import)
        handled = stop["handled"] if stop["deliberate"] else ""
        if stop["error"] == "SystemExit" and not handled:
            printed = ERROR_LINE.findall(_PYTEST_ERROR.sub("", result.tail))
            handled = printed[-1] if printed else ""
        if stop["deliberate"]:  # The script quotes values, but a library quotes names.
            message = _QUOTED.sub(" ", message)
        return cls(
            ending,
            in_import,
            lines=tuple(stop["lines"]),
            error=stop["error"],
            handled=handled,
            tests=frozenset(_FAILED_TEST.findall(result.tail)),
            words=_words(message),
            deliberate=stop["deliberate"],
            built_in=stop["built_in"],
        )

    @property
    def may_be_the_compilers(self) -> bool:
        """A hang is left out, because slow Python code may be stopped while a program runs."""
        raised_by_python_code = self.built_in and not self.deliberate
        return not (raised_by_python_code or self.in_import or self.ending == _HANG)

    def is_like(self, other: Self) -> bool:
        """A release may rename an exception, or add to the end of its message, but not both."""
        if self._circumstances != other._circumstances:
            return False
        shorter, longer = sorted([self.words, other.words], key=len)
        if not shorter:
            return self.error == other.error and not longer
        if self.error != other.error:
            return shorter == longer
        return shorter == longer[: len(shorter)]

    @property
    def _circumstances(self) -> tuple[object, ...]:
        return self.ending, self.in_import, self.lines, self.handled, self.tests, self.deliberate


def _words(message: str) -> tuple[str, ...]:
    text, removed = message, 1
    while removed:
        text, removed = _BRACKETS.subn(" ", text)
    text = _OPEN_BRACKET.sub(" ", text)  # An array may go on for more lines.
    text = _PATH.sub(" ", text)
    return tuple(word for word in _WORD.findall(text.lower()) if word not in _VALUE_WORDS)
