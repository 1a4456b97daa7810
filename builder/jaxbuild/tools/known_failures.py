"""The catalogue of known failures, and finding one of them in a log."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from pydantic import Field

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Document, Model
from jaxbuild.formats.catalog.patches import Patch, RequirementsEdit
from jaxbuild.support.text import unreadable
from jaxbuild.tools.logs import Log, fatal_lines, flattened

PIP = {"install": "pip install", "uninstall": "pip uninstall -y"}
"""How a remedy changes an environment of which nothing is known."""


class Failure(Model):
    """An entry of recipes/data/failures.toml, whose heading explains phrases and placeholders."""

    phrases: tuple[str, ...] = Field((), description="Any one of these shows it in a log.")
    lines: tuple[str, ...] = Field((), description="So does a line that is just one of these.")
    also: tuple[str, ...] = Field((), description="The log must hold one of these as well.")
    raised_in: tuple[str, ...] = Field((), description="The traceback must end in one of these.")
    general: bool = Field(False, description="Named only if no other failure is recognized.")
    warning: bool = Field(False, description="Named only if the log shows no error.")
    explains: tuple[str, ...] = Field((), description="The failures that this one leads to.")
    machine: bool = Field(False, description="A check that fails so says nothing of the wheels.")
    machine_if: tuple[str, ...] = Field((), description="The same, if its line has one of these.")
    per_process: bool = Field(False, description="The limit is the same for the stock wheels.")
    cause: str
    remedy: str
    for_a_log: str = Field("", description="More advice, if the environment was not examined.")
    source: str | None = Field(None, description="A public report of it.")

    def find(self, log: Log) -> re.Match[str] | None:
        if self.warning and log.errors:
            return None
        match = _search(self.phrases, log)
        for line in self.lines:
            match = match or re.search(f"^{re.escape(line)}$", log.text, re.MULTILINE)
        if not match:
            return None
        if self.also and not _search(self.also, log):
            return None
        if self.raised_in and log.package_at(match.start()) not in self.raised_in:
            return None
        return match

    def blames_machine(self, line: Log) -> bool:
        if not self.machine and not _search(self.machine_if, line):
            return False
        return self.find(line) is not None


_Recognized = tuple[str, Failure, re.Match[str]]
"""A failure's name, its entry, and where a log shows it."""


def _search(phrases: Iterable[str], log: Log) -> re.Match[str] | None:
    """The earliest match of any of the phrases."""
    matches = []
    for phrase in phrases:
        match = _pattern(phrase).search(log.flat)
        if match:
            matches.append(match)
    return min(matches, key=lambda match: match.start(), default=None)


@cache
def _pattern(phrase: str) -> re.Pattern[str]:
    """Any number of spaces may stand between two characters, since a line can break anywhere."""
    parts = []
    for token in re.findall(r"\.\.\.|\{\w+\}|\S", flattened(phrase)):
        if token == "...":
            parts.append(".{0,200}?")
        elif len(token) > 1:
            parts.append(rf"(?P<{token[1:-1]}>[\w.+-]{{0,80}}\w)")
        else:
            parts.append(re.escape(token))
    pattern = " *+".join(parts)
    if phrase.endswith("'"):  # A quoted name must not match the start of a longer one.
        pattern += r"(?![\w.])"
    return re.compile(pattern)


class _Failures(Document):
    failures: dict[str, Failure]


@cache
def load_failures() -> Mapping[str, Failure]:
    path = RECIPES / "data" / "failures.toml"
    return validate(_Failures, read_toml(path), path).failures


@dataclass(frozen=True)
class Diagnosis:
    cause: str | None = None
    """None, like `remedy`, `name` and `line`, unless the failure is a known one."""
    remedy: str | None = None
    first_error: str | None = None
    name: str | None = None
    """The name of a failure in the catalogue, or of a patch."""
    line: str | None = None
    """The line that shows the cause."""
    succeeded: bool = False
    """The log ends with a build that succeeded."""
    package: str | None = None
    """The installed package in which the traceback ends."""
    source: str | None = None
    """A public report of the same failure."""
    last_lines: str | None = None
    """How the log ends, if it shows neither an error nor a success."""


def diagnose(log: Path, patches: Iterable[Patch] = ()) -> Diagnosis:
    try:
        with log.open("rb") as stream:
            return diagnose_stream(stream, patches)
    except OSError as error:
        raise unreadable(log, error) from error


def diagnose_stream(stream: IO[bytes], patches: Iterable[Patch] = ()) -> Diagnosis:
    return diagnose_log(Log.read(stream), patches)


def diagnose_log(
    log: Log, patches: Iterable[Patch] = (), commands: Mapping[str, str] | None = None
) -> Diagnosis:
    """The first known failure in the log. A general one gives way to any other.

    `commands` are those of the environment's installer, if that environment is being examined.
    """
    found: list[_Recognized] = []
    for name, failure in load_failures().items():
        match = failure.find(log)
        if match:
            found.append((name, failure, match))
    found += _signatures_in(log, patches)
    if not found:
        return _unrecognized(log)
    name, failure, match = min(found, key=_precedence)
    line = log.lines_of(match)
    package = log.package_at(match.start())
    remedy = failure.remedy
    if not commands:
        remedy = f"{remedy} {failure.for_a_log}".rstrip()
    values = {
        **(commands or PIP),
        **match.groupdict(),
        "package": package or "PACKAGE",
        "culprit": package or "The code that failed",
    }
    return Diagnosis(
        cause=filled(failure.cause, values),
        remedy=filled(remedy, values),
        first_error=log.first_error or line,
        name=name,
        line=line,
        package=package,
        source=failure.source,
    )


def _unrecognized(log: Log) -> Diagnosis:
    if log.succeeded:
        return Diagnosis(succeeded=True)
    if not log.errors:
        return Diagnosis(last_lines=log.last_lines or None)
    return Diagnosis(first_error=log.first_error, package=log.package_at(len(log.text)))


def _precedence(recognized: _Recognized) -> tuple[bool, int]:
    _, failure, match = recognized
    return failure.general, match.start()


def remedy_for(detail: str) -> str | None:
    """The cause and the remedy of a check's failure, if it is a known one."""
    found = diagnose_log(Log.of(detail))
    if not found.cause:
        return None
    return f"{found.cause} {found.remedy}"


def machine_fault_in(text: str, *, passes_on_stock: bool = False) -> str | None:
    """The cause and the cure, if a failed check's detail or output shows a fault of the machine."""
    failures = [one for one in load_failures().values() if one.machine or one.machine_if]
    if passes_on_stock:  # Then it is our wheels that use too much.
        failures = [one for one in failures if not one.per_process]
    for line in fatal_lines(text):
        log = Log([line])
        for failure in failures:
            if failure.blames_machine(log):
                return filled(f"{failure.cause} {failure.remedy}", PIP)
    return None


def filled(template: str, values: Mapping[str, object]) -> str:
    """Braces around any other word stay as they are: a patch's summary is the user's text."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), template)


def bounds_of(patch: Patch) -> list[RequirementsEdit]:
    """The patch's edits, if all that they do is change requirements."""
    edits = [edit for edit in patch.spec.edits if isinstance(edit, RequirementsEdit)]
    return edits if len(edits) == len(patch.spec.edits) else []


def _signatures_in(log: Log, patches: Iterable[Patch]) -> Iterator[_Recognized]:
    """The signature of a patch's reproducer also recognizes its bug in a user's log."""
    for patch in patches:
        if not patch.spec.reproducer:
            continue
        signature = patch.spec.reproducer.signature
        match = signature.search(log.text) or signature.search(log.text.replace("\n", " "))
        if not match:
            continue
        # Any package can break on a new dependency in the same words. The patch bounds only one.
        bounded = [edit.target for edit in bounds_of(patch)]
        if bounded:
            package = log.package_at(match.start())
            if package and package not in bounded:
                continue
        yield patch.name, _bug_of(patch), match


def _bug_of(patch: Patch) -> Failure:
    spec, bounds = patch.spec, bounds_of(patch)
    ranges = {f"{edit.target} {edit.versions}" for edit in spec.edits}
    where = ranges.pop() if len(ranges) == 1 else "the releases that `jaxbuild patch list` shows"
    build = "jaxbuild wheel --jax VERSION"
    if spec.reproducer and spec.reproducer.platform:
        build += f" --platform {spec.reproducer.platform}"
    remedy = f"Build your release with the patch, and install it as that run says: `{build}`"
    if len(bounds) == 1 and bounds[0].require:
        limits = " ".join(f'"{requirement}"' for requirement in bounds[0].require)
        remedy = f"Run `{{install}} {limits}`. For wheels that keep this limit, run `{build}`."
    return Failure(
        cause=f"{spec.summary}. The patch {patch.name} fixes this in {where}.",
        remedy=remedy,
        source=spec.upstream,
    )
