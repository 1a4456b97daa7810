"""Saying in one line how a script ended."""

import re
import signal

from jaxbuild.support.processes import Finished

CANNOT_RUN = 77
"""The exit code of a probe or a reproducer that cannot run here. Its last line says why."""

_CRASH = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.+)")
_FRAME = re.compile(r'File "(?:[^"]*[/\\])?([^"]+)", line (\d+)')
_EXCEPTION = re.compile(r"^[\w.]+(?:Error|Exception): .*", re.MULTILINE)


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2].strip()[:400]


def describe_failure(finished: Finished, timeout: float) -> str:
    if finished.timed_out:
        return f"It hung, and was stopped after {timeout:g} s."
    crash = _CRASH.search(finished.tail)
    if crash or finished.returncode < 0:
        cause = crash[1] if crash else signal.strsignal(-finished.returncode)
        frame = _FRAME.search(finished.tail.rpartition("Current thread")[2]) if crash else None
        return f"It crashed: {cause}" + (f", at {frame[1]}:{frame[2]}." if frame else ".")
    exceptions = _EXCEPTION.findall(finished.tail)
    said = exceptions[-1][:400] if exceptions else last_line(finished.tail)
    return f"It exited with {finished.returncode}" + (f": {said}" if said else ".")
