"""Finding the two neighbouring releases, and which of their packages caused the change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

from packaging.version import Version

from jaxbuild.checking.compat.default_changes import load_default_changes
from jaxbuild.checking.compat.fit import fit_of
from jaxbuild.formats.request import parse_release
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.making.planner import resolver_for
from jaxbuild.support.errors import BadInput, CheckFailed
from jaxbuild.support.wording import some
from jaxbuild.tools.venvs import NotInstallable
from jaxbuild.workflows.bisection.outputs import Expected, Output
from jaxbuild.workflows.bisection.script_runs import Bench, Installation, Step, Verdict, pins

_LINES_SHOWN = 8

_REQUESTS = ("compile ", "run ")


@dataclass(frozen=True)
class Boundary:
    good: Step
    bad: Step
    steps: Sequence[Step]
    """In the order in which they were made, so the user's --good and --bad come first."""
    expected: Expected | None = None
    """If outputs were compared."""

    @property
    def named_bad(self) -> Step:
        """The release that the user called bad. Its failure is the one that is followed."""
        return self.steps[1]

    @property
    def changes_again(self) -> bool:
        """Whether the user's bad release prints something else than the bad one that was found."""
        found, named = self.bad.printed, self.named_bad.printed
        if not (self.expected and found and named):
            return False
        return self.expected.of_another(found).first_difference(named) is not None

    def followed_by(self, bench: Bench) -> Bench:
        """For further runs, which are to tell these two results from any other."""
        return replace(
            bench,
            followed=self.named_bad.failure,
            expected=self.expected,
            followed_output=self.bad.printed,
        )

    @property
    def oldest_first(self) -> list[Step]:
        return sorted([self.good, self.bad], key=lambda step: step.release)

    @property
    def skipped(self) -> list[Version]:
        """The releases between the two, any of which may be where the result changes."""
        older, newer = (step.release for step in self.oldest_first)
        return sorted(step.release for step in self.steps if older < step.release < newer)

    @property
    def candidates(self) -> list[Version]:
        """One of these is the first release with the newer result."""
        return [*self.skipped, self.oldest_first[1].release]


@dataclass(frozen=True)
class Cause:
    name: str | None
    """The project, the set's other wheels, or `dependencies`. None if it is not known."""
    explanation: str
    may_be_the_project: bool = True


def find_boundary(bench: Bench, good: str, bad: str, *, nightlies: bool) -> Boundary:
    """Nightlies are searched if they are asked for, or if one of the ends is a nightly."""
    context = bench.context
    resolver = resolver_for(
        bench.request, bench.catalog, context.fetcher, context.cache, context.host
    )
    first = resolver.meant_by(parse_release(good))[0]
    second = resolver.meant_by(parse_release(bad))[0]
    if first == second:
        raise BadInput(f"--good and --bad are both {first}.", "Name two different releases.")
    nightlies = nightlies or first.is_devrelease or second.is_devrelease
    # A release that is yanked or has no recipe cannot be tested, but the change may be in it.
    releases = resolver.listed(nightly=nightlies)
    oldest, newest = sorted([first, second])
    if nightlies and not any(oldest <= release <= newest for release in releases):
        raise BadInput(
            f"The index has no nightly between {first} and {second}.", "Check --nightly-index."
        )
    if nightlies:  # The index may not have kept a nightly from the time of each release.
        releases += resolver.listed()
    installations = _install_ends(bench, first, second)
    if bench.tolerance:
        bench, good_end, bad_end = _compare_ends(bench, *installations)
        boundary = search(good_end, bad_end, releases, bench.step)
        return replace(boundary, expected=bench.expected)
    good_end, bad_end = _check_ends(bench, *installations)
    context.progress.note(f"Following the failure on {bad_end.release} ({bad_end.detail})")
    return search(good_end, bad_end, releases, replace(bench, followed=bad_end.failure).step)


def _install_ends(bench: Bench, good: Version, bad: Version) -> list[Installation]:
    """Both are installed first, so that a mistyped release costs no run of the script."""
    try:
        return [bench.install(release) for release in (good, bad)]
    except NotInstallable as error:
        raise BadInput(
            f"--good and --bad must both install: {error.message}",
            "Choose other releases, or change --with or --python.",
        ) from error


def _check_ends(bench: Bench, good: Installation, bad: Installation) -> tuple[Step, Step]:
    first, second = bench.run(good), bench.run(bad)
    if (first.verdict, second.verdict) == (Verdict.GOOD, Verdict.BAD):
        return first, second
    message = f"{bench.script} must be good on {first.release} and bad on {second.release}."
    for step in (first, second):
        message += f"\n{step.release} is {step.verdict} ({step.detail}).{_last_lines(step)}"
    if (first.verdict, second.verdict) == (Verdict.BAD, Verdict.GOOD):
        raise CheckFailed(message, "Swap --good and --bad.")
    remedy = (
        "Make the script exit with 0 when the result is right and with 1 when it is wrong, "
        "or choose other releases. --with installs a package that it needs."
    )
    if first.verdict == second.verdict == Verdict.GOOD:
        remedy += "\nTo find a change in what it prints, add --compare-output."
    raise CheckFailed(message, remedy)


def _compare_ends(bench: Bench, good: Installation, bad: Installation) -> tuple[Bench, Step, Step]:
    """Each end runs twice, which shows the values that are not results, such as times."""
    assert bench.tolerance
    good_end, good_output, good_again = _run_twice(bench, good)
    if not good_output.tokens:
        raise CheckFailed(
            f"{bench.script} prints no result on {good_end.release}.",
            "Print the results. Only standard output is compared, and `logging` writes elsewhere.",
        )
    bad_end, bad_output, bad_again = _run_twice(bench, bad)
    expected = Expected(good_output, bench.tolerance)
    for end, first, again in (good_end, good_output, good_again), (bad_end, bad_output, bad_again):
        steady = expected.without_noise(first, again)
        if not steady:
            difference = Expected(first, bench.tolerance).first_difference(again)
            raise CheckFailed(
                f"Two runs of {bench.script} on {end.release} print different things. "
                f"In the second, {difference}.",
                "Give each random generator a seed, do not reuse the files of an earlier run, "
                "and print progress to standard error.",
            )
        expected = steady
    if expected.unsteady:
        bench.context.progress.warn(
            "Some values differ between two runs of one release, so they are not compared. "
            f"Their lines are: {some(map(str, expected.unsteady_lines), 10)}."
        )
    bad_end = bad_end.compared(expected)
    if bad_end.verdict != Verdict.BAD:
        raise CheckFailed(
            f"{bench.script} prints the same results on {good_end.release} and {bad_end.release}.",
            "Lower --rtol and --atol, or print more: NumPy leaves out the middle of a large array. "
            "Give each random generator a seed, and do not reuse the files of an earlier run.",
        )
    bench.context.progress.note(f"{bad_end.release} is bad ({bad_end.detail})")
    return replace(bench, expected=expected), good_end.compared(expected), bad_end


def _run_twice(bench: Bench, installation: Installation) -> tuple[Step, Output, Output]:
    outputs = []
    for _ in range(2):
        step = bench.run(installation)
        if not step.printed:
            raise CheckFailed(
                f"{bench.script} fails on {step.release} ({step.detail}), so its output cannot be "
                f"compared.{_last_lines(step)}",
                "Make it run on both releases. --with installs a package that it needs. "
                "To follow this failure, leave out --compare-output.",
            )
        outputs.append(step.printed)
    return step, outputs[0], outputs[1]


def _last_lines(step: Step) -> str:
    lines = step.output.splitlines()[-_LINES_SHOWN:]
    if len(lines) <= 1:
        return ""
    return "\n" + indent("\n".join(lines), "    ")


def search(
    good: Step, bad: Step, releases: Sequence[Version], run: Callable[[Version], Step]
) -> Boundary:
    """Halve the releases between the two ends, whichever of those is the newer."""
    steps = [good, bad]
    while True:
        older, newer = sorted([good.release, bad.release])
        tried = {step.release for step in steps}
        left = sorted(r for r in releases if older < r < newer and r not in tried)
        if not left:
            return Boundary(good, bad, steps)
        step = run(left[len(left) // 2])
        steps.append(step)
        if step.verdict == Verdict.GOOD:
            good = step
        elif step.verdict == Verdict.BAD:
            bad = step


def find_cause(bench: Bench, boundary: Boundary) -> Cause:
    """Give the newer release one part of the older at a time, and see if its result changes."""
    older, newer = boundary.oldest_first
    old, new = older.installation, newer.installation
    assert old and new
    if old.wheel_set.python != new.wheel_set.python:
        return Cause(
            None,
            f"They ran on Python {old.wheel_set.python} and {new.wheel_set.python}, "
            "which may be the cause. "
            "Use --python to run both on one version.",
        )
    own, *others = new.contents.wheels
    project = f"{own.project} {newer.release}"
    old_others = old.contents.wheels[1:]
    new_files = {wheel.file for wheel in others}
    differing = [wheel for wheel in old_others if wheel.file not in new_files]
    names = " and ".join(wheel.project for wheel in differing)
    named = " and ".join(f"{wheel.project} {wheel.version}" for wheel in differing)
    with_old_wheels = with_old_dependencies = newer.verdict
    if differing:
        mixture = replace(new.contents, wheels=(own, *old_others))
        with_old_wheels = _try_mixture(bench, new, mixture, new)
    if with_old_wheels == older.verdict:
        why = f"{names} caused the change: {project} with {named} is {older.verdict}."
        return Cause(names, why, may_be_the_project=False)
    moved = _moved_dependencies(old, new)
    if moved:
        with_old_dependencies = _try_mixture(bench, new, new.contents, old)
    if with_old_dependencies == older.verdict:
        why = f"A dependency caused the change: {project} with {moved} is {older.verdict}."
        return Cause("dependencies", why, may_be_the_project=False)
    if with_old_wheels == Verdict.SKIP and _is_the_compiler(bench, boundary):
        why = (
            f"The compiler in {names} caused the change: both releases give it the same lowered "
            f"programs and the same arguments. So there is no diff of {own.project}'s functions."
        )
        return Cause(names, why, may_be_the_project=False)
    untested = []
    if with_old_wheels == Verdict.SKIP:
        untested.append(named)
    if with_old_dependencies == Verdict.SKIP:
        untested.append(moved)
    if untested:
        parts = " or with ".join(untested)
        why = f"{project} does not install, or fails in another way, with {parts}."
        return Cause(None, f"The cause is not known: {why}")
    why = "no other wheel differs"
    if differing:
        why = f"{project} with {named} is still {newer.verdict}"
    culprit = own.project if boundary.skipped else project
    return Cause(own.project, f"{culprit} caused the change: {why}.")


def changed_defaults(script: Path, boundary: Boundary) -> list[str]:
    """What upstream changed on purpose at the boundary, in functions that the script names."""
    older, newer = (step.release for step in boundary.oldest_first)
    changes = [change for change in load_default_changes() if older < change.release <= newer]
    if not changes:
        return []
    fit = fit_of([script])
    sentences = []
    for change in changes:
        if change.touches(fit):
            sentence = f"It may be a known change: from jax {change.release}, {change.summary}."
            how = change.how_to_restore(newer)
            sentences.append(f"{sentence} For the old results, {how}." if how else sentence)
    return sentences


def _try_mixture(
    bench: Bench, base: Installation, contents: EnvironmentSpec, dependencies: Installation
) -> Verdict:
    exact = (*bench.packages, *pins(dependencies.dependencies))
    try:
        mixed = bench.varied(base, replace(contents, extra=None, requires=exact, before=None))
    except NotInstallable:
        return Verdict.SKIP
    return bench.run(mixed).verdict


def _moved_dependencies(old: Installation, new: Installation) -> str:
    """The older release's versions of those that differ."""
    moved = []
    for name, version in sorted(old.dependencies.items()):
        if name in new.dependencies and new.dependencies[name] != version:
            moved.append(f"{name} {version}")
    return ", ".join(moved)


def _is_the_compiler(bench: Bench, boundary: Boundary) -> bool:
    """Recording waits for each result, which could hide a bug, so it has runs of its own."""
    good, bad = boundary.good, boundary.bad
    assert good.installation and bad.installation
    if bad.failure and not bad.failure.may_be_the_compilers:
        return False
    bad = bench.run(bad.installation, record=True)
    if bad.verdict != Verdict.BAD or not bad.programs:
        return False
    good = bench.run(good.installation, record=True)
    return good.verdict == Verdict.GOOD and compiler_differs(good.programs, bad.programs)


def compiler_differs(good: Sequence[str], bad: Sequence[str]) -> bool:
    """Whether both releases asked the same of the compiler, and it answered differently.

    The same programs are not enough: Python code may have passed them other arguments, or
    failed between two of them. The bad run may have ended sooner.
    """
    asked, asked_by_good = _requests(bad), _requests(good)
    if not asked or asked != asked_by_good[: len(asked)]:
        return False
    got_no_answer = bad[-1].startswith(_REQUESTS)
    return got_no_answer or list(bad) != list(good[: len(bad)])


def _requests(events: Sequence[str]) -> list[str]:
    return [event for event in events if event.startswith(_REQUESTS)]
