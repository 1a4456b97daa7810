"""Running a user's script on one release, with that release's dependencies, and how it failed.

Two failures are the same if they come from the same lines of the script, with the same signal, exit
code or exception. Of a message, only the words of the first line count, without numbers, paths or
anything in brackets. A failure during `import jax` never matches one after it.
"""

import json
import re
import signal
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from packaging.version import Version

from jaxbuild.checking.runners import Runner, runner_for
from jaxbuild.checking.testbeds import Testbed, environment_for
from jaxbuild.checking.user_tests import release_date
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.check_scripts import needs_pytest, refuse_unless_runnable
from jaxbuild.formats.request import Request
from jaxbuild.formats.wheel_set import EnvironmentSpec, WheelSet
from jaxbuild.support.errors import BadInput, BuildFailed
from jaxbuild.support.files import sha256_of
from jaxbuild.target.driver import MARK, Interpreter, JobResult
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.workflows.bisection.outputs import Difference, Expected, Output, Tolerance
from jaxbuild.workflows.pipeline import make_set, plan_set, run_jobs

ERROR_LINE = re.compile(r"(?m)^(?:\w+\.)*(\w*(?:Error|Exception))(?::.*)?$")
"""The line of a traceback that names the exception."""

_HANG = "hang"
_FAILED_TEST = re.compile(r"(?m)^(?:FAIL:|ERROR:|FAILED) (\S*test\S*)")
_PYTEST_ERROR = re.compile(r"(?m)^E {3,}(?=\S)")
_PATH = re.compile(r"\S*[/\\]\S*")
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_OPEN_BRACKET = re.compile(r"[(\[{].*")
_QUOTED = re.compile(r"""(?<!\w)(['"]).*?\1""")
_STACK = re.compile(r"(?m)^(?=(?:Current thread|Thread) 0x)")
_FRAME = re.compile(r'(?m)^  File "(.*)", line (\d+) in ')
_WORD = re.compile(r"(?<!\w)[^\W\d]\w*")
_VALUE_WORDS = {"nan", "inf", "nanj", "infj", "true", "false", "none", "array", "devicearray"}

SKIP_CODE = 125
_LONGEST_DETAIL = 160
_LARGEST_OUTPUT = 10_000_000
# The order of a set of strings, and the encoding, are not results.
_FOR_STEADY_OUTPUT = {"PYTHONHASHSEED": "0", "PYTHONIOENCODING": "utf-8"}


@dataclass(frozen=True)
class Failure:
    """The parts of a failure that stay the same from one release to the next."""

    ending: str
    """`hang`, or the exit code or signal."""
    in_import: bool = False
    """Whether the project's own import did not finish."""
    lines: tuple[int, ...] = ()
    """The script's lines in the traceback, or in the stack of a crash."""
    error: str = ""
    """The name of the exception's class."""
    handled: str = ""
    """That of an exception which the script caught or printed, or which ended its child."""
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
            return cls(ending, in_import, lines=_lines_of_crash(result))
        handled = stop["handled"] if stop["deliberate"] else ""
        if stop["error"] == "SystemExit" and not handled:
            printed = ERROR_LINE.findall(_PYTEST_ERROR.sub("", result.tail))
            handled = printed[-1] if printed else ""
        words = _words(message, deliberate=stop["deliberate"])
        child = stop["child"]
        if child and child["code"]:
            ending += f" after {child['code']}"
        childs_error = _error_of_child(result, stop)
        if childs_error:
            handled = childs_error[1]
            childs_message = childs_error[0].partition(":")[2]
            words += _words(childs_message, deliberate=handled == "AssertionError")
        return cls(
            ending,
            in_import,
            lines=tuple(stop["lines"]),
            error=stop["error"],
            handled=handled,
            tests=frozenset(_FAILED_TEST.findall(result.tail)),
            words=words,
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


def _lines_of_crash(result: JobResult) -> tuple[int, ...]:
    """If a thread of native code crashed, they are those of the main thread, which comes last."""
    stacks = _STACK.split(result.tail)
    crashed = stacks[-1]
    for stack in stacks:
        if stack.startswith("Current thread"):
            crashed = stack
    script = _reported(result, "script")
    lines = {int(line) for file, line in _FRAME.findall(crashed) if file in script}
    return tuple(sorted(lines))


def _error_of_child(result: JobResult, stop: Any) -> re.Match[str] | None:
    """The last that a child process printed, if the script may have failed because of it."""
    child = stop["child"]
    if not child:
        return None
    if not (child["code"] or stop["deliberate"]):
        return None
    before_the_scripts_traceback = result.tail.rpartition(f"{MARK}stop ")[0]
    for output in (child["captured"], before_the_scripts_traceback):
        output = _PYTEST_ERROR.sub("", output.replace("\r\n", "\n"))
        errors = list(ERROR_LINE.finditer(output))
        if errors:
            return errors[-1]
    return None


def _only_a_name(quoted: re.Match[str]) -> str:
    text = quoted[0][1:-1]
    return f" {text} " if text.isidentifier() else " "


def _words(message: str, *, deliberate: bool) -> tuple[str, ...]:
    if deliberate:  # A library quotes names. A script quotes values too.
        message = _QUOTED.sub(_only_a_name, message)
    text, removed = message, 1
    while removed:
        text, removed = _BRACKETS.subn(" ", text)
    text = _OPEN_BRACKET.sub(" ", text)  # An array may go on for more lines.
    text = _PATH.sub(" ", text)
    return tuple(word for word in _WORD.findall(text.lower()) if word not in _VALUE_WORDS)


class Verdict(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"


@dataclass(frozen=True)
class Installation:
    """A set and its dependencies, installed where they can run."""

    bed: Testbed
    runner: Runner
    contents: EnvironmentSpec
    interpreter: Interpreter

    @property
    def wheel_set(self) -> WheelSet:
        return self.bed.wheel_set

    @property
    def wheel(self) -> Path:
        """The project's own."""
        return self.wheel_set.paths[0]

    @property
    def dependencies(self) -> dict[str, str]:
        own = {wheel.project for wheel in self.contents.wheels}
        return {name: v for name, v in self.interpreter.installed.items() if name not in own}


@dataclass(frozen=True)
class Step:
    """What the script did on one release, or why it was not run there."""

    release: Version
    verdict: Verdict
    detail: str
    installation: Installation | None = None
    output: str = ""
    calls: Sequence[tuple[str, int, int]] = ()
    """The file and first line of each function that was called, and the number of calls."""
    raised: Sequence[tuple[str, int]] = ()
    """The files and lines of its traceback, the innermost first."""
    failure: Failure | None = None
    programs: Sequence[str] = ()
    """The events of program_recorder.py, if they were asked for."""
    printed: Output | None = None
    """Its standard output, if outputs are compared and it exited with 0."""
    difference: Difference | None = None
    """The first between that and the good release's."""

    @classmethod
    def of(cls, installation: Installation, result: JobResult) -> Self:
        lines = [line for line in result.tail.splitlines() if line.strip() and MARK not in line]
        verdict, failure = Verdict.BAD, None
        if result.ok:
            verdict = Verdict.GOOD
        elif result.returncode == SKIP_CODE:
            verdict = Verdict.SKIP
        else:
            failure = failure_in(result)
        # A script that crashes, or that is stopped, leaves no trace.
        trace = _last_json(result, "trace") or {}
        return cls(
            installation.wheel_set.release,
            verdict,
            _detail(result, lines),
            installation,
            "\n".join(lines),
            failure=failure,
            programs=_reported(result, "program"),
            **trace,
        )

    def following(self, followed: Failure) -> Self:
        """Another failure shows neither that the followed one is there, nor that it is gone."""
        if not self.failure or self.failure.is_like(followed):
            return self
        return replace(self, verdict=Verdict.SKIP, detail=f"another failure, {self.detail}")

    def compared(self, expected: Expected) -> Self:
        """A run that fails has no whole output, so it shows nothing."""
        if not self.printed:
            return replace(self, verdict=Verdict.SKIP)
        difference = expected.first_difference(self.printed)
        verdict = Verdict.BAD if difference else Verdict.GOOD
        detail = str(difference or "the same output")
        return replace(self, verdict=verdict, detail=detail, difference=difference)

    def as_json(self) -> dict[str, object]:
        used = self.installation
        return {
            "release": str(self.release),
            "verdict": self.verdict,
            "detail": self.detail,
            "python": str(used.wheel_set.python) if used else None,
            "packages": used.interpreter.installed if used else {},
        }


@dataclass(frozen=True)
class Bench:
    """All that stays the same from one run of the script to the next."""

    script: Path
    request: Request
    """Without a release. For stock releases, it asks for no patches."""
    catalog: Catalog
    context: Context
    packages: Sequence[str]
    timeout: float
    followed: Failure | None = None
    """Once it is known, a run that fails in another way is skipped."""
    tolerance: Tolerance | None = None
    """If it is given, the script's output decides, and not its exit code."""
    expected: Expected | None = None
    """The good release's output, once it is known."""
    followed_output: Output | None = None
    """The bad release's. Once it is known, a run that prints a third output is skipped."""
    _warned: set[str] = field(default_factory=set)
    _script_digests: set[str] = field(default_factory=set)

    def step(self, release: Version) -> Step:
        """A release that cannot be installed is skipped."""
        try:
            installation = self.install(release)
        except (BadInput, BuildFailed, NotInstallable) as error:
            step = Step(release, Verdict.SKIP, error.message.splitlines()[0])
        else:
            step = self.run(installation)
        self.context.progress.note(f"{release} is {step.verdict} ({step.detail})")
        return step

    def install(self, release: Version) -> Installation:
        request, context = replace(self.request, release=str(release)), self.context
        plan = plan_set(request, self.catalog, context)
        if plan.compiles:
            raise BadInput(
                f"{plan.recipe.platform} {release} needs a build from source.",
                "Bisect on a platform that has published wheels.",
            )
        runner = runner_for(plan.recipe, context.host)
        has_device = runner.capabilities.has_device
        device = plan.recipe.checks.device
        if device and not has_device:
            self._warn(f"There is no {device.name} here, so the script runs on the CPU.")
        bed = Testbed(make_set(plan, context), runner.capabilities)
        released = release_date(plan.recipe.project, plan.release, context.fetcher)
        released = released or _day_of_nightly(plan.release)
        if not released:
            self._warn("The index gives no date for some releases. They get today's dependencies.")
        dated = replace(environment_for(bed.wheel_set, has_device), before=released)
        try:
            return self._install_spec(bed, runner, _requiring(dated, self.packages))
        except NotInstallable:
            if not (self.packages and released):
                raise
        # The user's packages may be younger than the release. Its own dependencies keep their date.
        own = pins(self._install_spec(bed, runner, dated).dependencies)
        undated = replace(_requiring(dated, [*self.packages, *own]), before=None)
        return self._install_spec(bed, runner, undated)

    def varied(self, installation: Installation, contents: EnvironmentSpec) -> Installation:
        return self._install_spec(installation.bed, installation.runner, contents)

    def run(
        self,
        installation: Installation,
        replaced: Mapping[str, str] | None = None,
        *,
        record: bool = False,
    ) -> Step:
        """With `record`, the step has the programs that were compiled and run."""
        step = self._run_once(installation, replaced or {}, record)
        if not self.expected:
            return step.following(self.followed) if self.followed else step
        step = step.compared(self.expected)
        if step.verdict != Verdict.BAD or replaced or record:
            return step
        return self._confirmed(step, self._run_once(installation, {}, record=False))

    def _confirmed(self, step: Step, again: Step) -> Step:
        """A difference counts only if a second run has it too. A value may have looked steady."""
        assert self.expected and step.printed
        again = again.compared(self.expected)
        if again.verdict == Verdict.GOOD:
            return again
        unsteady = replace(step, verdict=Verdict.SKIP, detail="two runs do not print the same")
        if not again.printed:
            return unsteady
        expected = self.expected.without_noise(step.printed, again.printed)
        if not expected or not expected.first_difference(step.printed):
            return unsteady
        step = step.compared(expected)
        followed = self.followed_output
        if followed and expected.of_another(followed).first_difference(again.printed):
            return replace(step, verdict=Verdict.SKIP, detail=f"a third output: {step.detail}")
        return step

    def _run_once(
        self, installation: Installation, replaced: Mapping[str, str], record: bool
    ) -> Step:
        self._check_script_is_unchanged()
        release = installation.wheel_set.release
        with (
            self.context.cache.scratch() as scratch,
            self.context.progress.task(f"Running {self.script} on {release}"),
        ):
            stdout = scratch / "stdout"
            order = {
                "script": str(self.script.absolute()),
                "folder": str(Path.cwd()),
                "replaced": replaced,
                "record": record,
                "stdout": str(stdout) if self.tolerance else None,
            }
            result = self._probe(installation, "script_tracer.py", order, self.timeout)
            step = Step.of(installation, result)
            if not (self.tolerance and result.ok):
                return step
            return replace(step, printed=Output.of(self._text_of(stdout), str(release)))

    def _text_of(self, stdout: Path) -> str:
        if stdout.stat().st_size > _LARGEST_OUTPUT:
            raise BadInput(
                f"{self.script} prints more than {_LARGEST_OUTPUT // 10**6} MB.",
                "Print only the results that matter, such as a loss or a few sums.",
            )
        return stdout.read_bytes().decode(errors="backslashreplace")

    def outlines(self, installation: Installation, paths: Iterable[str]) -> list[Any]:
        """What source_outline.py reports of these files of the project."""
        result = self._probe(installation, "source_outline.py", {"paths": list(paths)})
        if not result.ok:
            raise BuildFailed(
                f"Cannot read the source of {installation.wheel.name}: {result.tail[-300:]}",
                "Run `jaxbuild cache prune --all`, and then try again.",
            )
        return [json.loads(line) for line in result.reported]

    def _check_script_is_unchanged(self) -> None:
        digest = sha256_of(self.script) if self.script.is_file() else ""
        self._script_digests.add(digest)
        if len(self._script_digests) > 1:
            raise BadInput(
                f"{self.script} changed during the search, so its results cannot be compared.",
                "Run the command again, and leave the script as it is until the command ends.",
            )

    def _install_spec(
        self, bed: Testbed, runner: Runner, contents: EnvironmentSpec
    ) -> Installation:
        interpreter = runner.interpreter(contents, bed.wheel_set.python, self.context.installer)
        return Installation(bed, runner, contents, interpreter)

    def _probe(
        self, on: Installation, name: str, order: Mapping[str, object], timeout: float = 600
    ) -> JobResult:
        cache, package = self.context.cache, on.wheel_set.recipe.project.replace("-", "_")
        with cache.scratch() as scratch:
            file = scratch / "order.json"
            file.write_text(json.dumps({"package": package, **order}), encoding="utf-8")
            variables = _FOR_STEADY_OUTPUT if self.tolerance else {}
            job = on.bed.job(name, PROBES / name, **variables)
            job = replace(
                job, timeout=timeout, may_be_killed=True, inputs={"JAXBUILD_ORDER": str(file)}
            )
            outcome = run_jobs(
                [job], on.bed, on.runner, self.context, title=None, installed=on.interpreter
            )
        return outcome.results[name]

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.context.progress.warn(text)


def check_script(script: Path) -> None:
    """A file that tests nothing would be good on every release."""
    refuse_unless_runnable(script, "bisect")
    if needs_pytest(script):
        raise BadInput(
            f"{script} defines tests, but `python {script}` would not run them.",
            "Call the failing test at the end of the file. Or bisect a script that ends with "
            f"sys.exit(pytest.main([{script.as_posix()!r}])), and add --with pytest.",
        )


def pins(versions: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))


def _reported(result: JobResult, kind: str) -> list[str]:
    """What script_tracer.py reported of one kind, in order."""
    found = []
    for line in result.reported:
        first, _, text = line.partition(" ")
        if first == kind:
            found.append(text)
    return found


def _last_json(result: JobResult, kind: str) -> Any:
    with suppress(IndexError, ValueError):  # A run that was killed may have left half a line.
        return json.loads(_reported(result, kind)[-1])
    return None


def failure_in(result: JobResult) -> Failure:
    messages, imports = _reported(result, "message"), _reported(result, "import")
    message = messages[-1] if messages else ""
    in_import = bool(imports) and imports[-1] == "started"
    return Failure.of(result, _last_json(result, "stop"), message, in_import=in_import)


def _detail(result: JobResult, lines: Sequence[str]) -> str:
    if result.stopped_after is not None:
        return f"stopped after {result.stopped_after:g} s"
    ending = f"exit code {result.returncode}"
    if result.ok or not lines:
        return ending
    if result.returncode < 0:
        return f"{ending}: {signal.strsignal(-result.returncode)}"
    errors = [number for number, line in enumerate(lines) if ERROR_LINE.match(line)]
    said = " ".join(lines[errors[-1] :]) if errors else lines[-1]
    return f"{ending}: {' '.join(said.split())[:_LONGEST_DETAIL]}"


def _day_of_nightly(release: Version) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(str(release.dev))
    return None


def _requiring(contents: EnvironmentSpec, requirements: Sequence[str]) -> EnvironmentSpec:
    return replace(contents, requires=(*contents.requires, *requirements))
