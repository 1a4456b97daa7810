"""Every error that jaxbuild reports, and every exit code."""

from enum import IntEnum


class ExitCode(IntEnum):
    DONE = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    MACHINE_LACKS = 3
    WORK_FAILED = 4
    INTERNAL = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class JaxbuildError(Exception):
    """What went wrong (`message`) and what to do next (`remedy`).

    `output` is for a log: all that the program which failed has printed.
    """

    code = ExitCode.INTERNAL

    def __init__(self, message: str, remedy: str, *, output: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy
        self.output = output

    def __str__(self) -> str:
        return self.message


class CheckFailed(JaxbuildError):
    """A check failed where there is no report to say so."""

    code = ExitCode.CHECK_FAILED


class BadInput(JaxbuildError):
    """A wrong option, recipe, patch or wheel, or a release that does not exist."""

    code = ExitCode.BAD_INPUT


class MachineLacks(JaxbuildError):
    """This machine lacks a tool, a right or a resource."""

    code = ExitCode.MACHINE_LACKS


class DownloadFailed(JaxbuildError):
    code = ExitCode.WORK_FAILED


class NotFound(DownloadFailed):
    """The server says that there is no such file."""


class Forbidden(DownloadFailed):
    """The server answers 403, which some use for a file that they do not have."""


class Unreachable(DownloadFailed):
    """Every try has failed."""


class ConnectionFailed(JaxbuildError):
    """The command that reaches another machine failed, or ended early."""

    code = ExitCode.WORK_FAILED


class BuildFailed(JaxbuildError):
    code = ExitCode.WORK_FAILED


class Interrupted(JaxbuildError):
    code = ExitCode.INTERRUPTED
