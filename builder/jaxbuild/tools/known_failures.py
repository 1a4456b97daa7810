"""The catalogue of known failures, and finding one of them in a log."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path

from packaging.version import Version
from pydantic import Field

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Document, Model
from jaxbuild.formats.catalog.patches import Patch, RequirementsEdit
from jaxbuild.tools.logs import Log, fatal_lines, flattened, installed_file
from jaxbuild.tools.missing_names import MissingName

PIP = {"install": "pip install", "uninstall": "pip uninstall -y"}
"""How a remedy changes an environment of which nothing is known."""

_ANY_WORD = r"[\w.+-]{0,80}\w"
_BUILD_LABEL = r"(?:\+[\w.]*\w)?"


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
    with_project: str = Field("", description="The remedy instead, if the project is known.")
    cures: tuple[str, ...] = Field((), description="Requirements to try in a known environment.")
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
            name = token[1:-1]
            form = _load().words.get(name, _ANY_WORD)
            parts.append(f"(?P<{name}>{form}){_BUILD_LABEL}")
        else:
            parts.append(re.escape(token))
    pattern = " *+".join(parts)
    if phrase.endswith("'"):  # A quoted name must not match the start of a longer one.
        pattern += r"(?![\w.])"
    return re.compile(pattern)


class _Failures(Document):
    projects: dict[str, str]
    words: dict[str, str]
    failures: dict[str, Failure]


@cache
def _load() -> _Failures:
    path = RECIPES / "data" / "failures.toml"
    return validate(_Failures, read_toml(path), path)


def load_failures() -> Mapping[str, Failure]:
    return _load().failures


def _listed_project(frame: str) -> str | None:
    """A folder's name is not its project's: a stranger may own that name on the index."""
    file = installed_file(frame)
    for folder, project in _load().projects.items():
        if file.startswith(f"{folder}/"):
            return project
    return None


@dataclass(frozen=True)
class Examined:
    """What is known of the environment that a log came from."""

    commands: Mapping[str, str]
    """Those of its installer."""
    release: Version | None = None
    """That of its jax."""
    project_of: Callable[[str], str | None] = _listed_project
    """Gives the project whose file a traceback's line names."""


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
    project: str | None = field(default=None, compare=False)
    """The name under which `package` is installed, if that is known."""
    missing: MissingName | None = field(default=None, repr=False)
    words: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What the placeholders of the failure's entry stood for."""

    def as_json(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


def diagnose(log: Path, patches: Iterable[Patch] = ()) -> Diagnosis:
    return diagnose_log(Log.load(log), patches)


def diagnose_log(
    log: Log, patches: Iterable[Patch] = (), examined: Examined | None = None
) -> Diagnosis:
    """The first known failure in the log. A general one gives way to any other."""
    known, patches = examined or Examined(PIP), list(patches)
    found: list[_Recognized] = []
    for name, failure in load_failures().items():
        match = failure.find(log)
        if match:
            found.append((name, failure, match))
    found += _signatures_in(log, patches)
    if not found:
        return _unrecognized(log, known)
    name, failure, match = min(found, key=_precedence)
    line = log.lines_of(match)
    package = log.package_at(match.start())
    project = known.project_of(log.frame_at(match.start()))
    words = {**known.commands, **match.groupdict(), "culprit": _culprit(package, project)}
    if project:
        words["project"] = project
    missing, wording = None, failure
    if name == "removed-from-jax":
        missing = MissingName.of(match, line, known.release)
        wording = _entry_for(missing) or failure
        words |= _words_for(missing, patches)
    remedy = wording.with_project if project and wording.with_project else wording.remedy
    if not examined:
        remedy = f"{remedy} {failure.for_a_log}".rstrip()
    return Diagnosis(
        cause=filled(wording.cause, words),
        remedy=filled(remedy, words),
        first_error=log.first_error or line,
        name=name,
        line=line,
        package=package,
        source=failure.source,
        project=project,
        missing=missing,
        words=words,
    )


def _unrecognized(log: Log, known: Examined) -> Diagnosis:
    if log.succeeded:
        return Diagnosis(succeeded=True)
    if not log.errors:
        return Diagnosis(last_lines=log.last_lines or None)
    end = len(log.text)
    project = known.project_of(log.frame_at(end))
    return Diagnosis(first_error=log.first_error, package=log.package_at(end), project=project)


def _culprit(package: str | None, project: str | None) -> str:
    if project:
        return project
    return f"The package in the folder {package}" if package else "The code that failed"


def _entry_for(missing: MissingName) -> Failure | None:
    if missing.added and missing.removed:
        return load_failures()["jax-too-old-or-too-new"]
    if missing.removed:
        return load_failures()["jax-too-new"]
    return load_failures()["jax-too-old"] if missing.added else None


def _words_for(missing: MissingName, patches: Iterable[Patch]) -> dict[str, str]:
    # Only through an extra does an old jax ask for jaxlib, and it lacks the limits of the patches.
    lines = [f"jax[cpu]{missing.wanted}"]
    for patch in patches:
        for edit in bounds_of(patch):
            is_needed = missing.nearest and missing.nearest in edit.versions
            if is_needed and patch.spec.platforms == ("*",) and edit.target in ("jax", "jaxlib"):
                lines += edit.require
    return {
        "name": missing.name,
        "added": str(missing.added),
        "removed": str(missing.removed),
        "jax": " ".join(f'"{line}"' for line in dict.fromkeys(lines)),
        "instead": f" Its replacement is `{missing.replacement}`." if missing.replacement else "",
    }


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
