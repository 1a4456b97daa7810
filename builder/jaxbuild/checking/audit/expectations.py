"""What a set is held to: its wheels keep their promises, and fit each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import combinations, permutations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.checking.audit.findings import AuditIssue, Inspection, Package
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.promises import Promises, WheelPromise
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.support.host import Host
from jaxbuild.support.text import some
from jaxbuild.tools.compatibility import Target, pythons_for


def promise_findings(wheel: Inspection, promises: Promises) -> Iterator[AuditIssue]:
    made = promises.made_of(wheel.project, wheel.version)
    if made:
        problems = [problem for promise in made for problem in _member_problems(wheel, promise)]
        yield from (AuditIssue("members", problem) for problem in problems)
    else:
        yield AuditIssue(
            "members", "jaxbuild has no list of the files that it must contain", fails=False
        )
    gpus = promises.in_order(gpu for promise in made for gpu in promise.gpu_architectures)
    yield from _gpu_findings(wheel, gpus, promises)
    baselines = [set(p.cpu_features) for p in made if p.cpu_features is not None]
    yield from _cpu_findings(wheel, set.intersection(*baselines) if baselines else None)


def _member_problems(wheel: Inspection, promise: WheelPromise) -> Iterator[str]:
    members = (*promise.members, *filter(None, [promise.version_file]))
    for patterns, paths in ((members, wheel.files), (promise.binaries, wheel.binaries)):
        for pattern in patterns:
            if not any(fnmatchcase(path, pattern) for path in paths):
                yield f"it lacks {pattern}"
    for path, stated in wheel.stated_versions.items():
        # As jax parses it: a label there makes 0.7.2+x into (0, 7).
        read = tuple(int(part) for part in stated.split(".") if part.isdigit())
        if fnmatchcase(path, promise.version_file or "") and read[:3] != wheel.version.release[:3]:
            yield f"{path} says {stated}, which jax does not read as {wheel.version.base_version}"


def _gpu_findings(wheel: Inspection, gpus: list[str], promises: Promises) -> Iterator[AuditIssue]:
    if gpus and not wheel.gpu_code:
        yield AuditIssue("gpu", f"it has no GPU code, and is promised for {' '.join(gpus)}")
    by_code = defaultdict(list)
    for path, code in wheel.gpu_code.items():
        by_code[tuple(promises.in_order(code))].append(path)
    for built, paths in by_code.items():
        text = " ".join(built)
        if lost := [gpu for gpu in gpus if not any(promises.runs_on(c, gpu) for c in built)]:
            text = f"no code for {' '.join(lost)} in {some(paths)}, only {text}"
        yield AuditIssue("gpu", text, fails=bool(lost))


def _cpu_findings(wheel: Inspection, allowed: set[str] | None) -> Iterator[AuditIssue]:
    if wheel.cpu_features is None:
        if allowed is not None:
            yield AuditIssue("cpu", "it has no guard to say which CPU features it was built with")
    elif allowed is not None and (beyond := sorted(set(wheel.cpu_features) - allowed)):
        baseline = " ".join(sorted(allowed)) or "none"
        yield AuditIssue(
            "cpu", f"it needs {' '.join(beyond)}; the promised features are {baseline}"
        )
    else:
        features = " ".join(wheel.cpu_features) or "no optional CPU feature"
        yield AuditIssue("cpu", f"it needs a CPU with {features}", fails=False)


def fit_findings(
    wheels: Sequence[Package], promises: Promises, recipe: Recipe | None
) -> Iterator[AuditIssue]:
    counts = Counter(wheel.project for wheel in wheels)
    if repeated := [project for project, count in counts.items() if count > 1]:
        yield AuditIssue("set", f"there is more than one wheel of {some(repeated)}")
        return
    yield from _platform_findings(wheels, recipe.platform if recipe else None)
    if target := target_for(wheels):
        for wheel, other in permutations(wheels, 2):
            extra = recipe.extra if recipe and wheel.project == recipe.project else None
            yield from _version_findings(wheel, other, promises, target, extra)
    elif len(wheels) > 1:
        yield AuditIssue("set", f"no single Python version can install all of {_with_tags(wheels)}")
    for wheel, other in combinations(wheels, 2):
        shared = wheel.files.keys() & other.files.keys()
        if clashes := sorted(path for path in shared if wheel.files[path] != other.files[path]):
            yield AuditIssue(
                "set", f"{wheel.project} and {other.project} each install their own {some(clashes)}"
            )


def _platform_findings(wheels: Sequence[Package], wanted: Platform | None) -> Iterator[AuditIssue]:
    native = [wheel for wheel in wheels if all(tag.platform != "any" for tag in wheel.tags)]
    targets = [wheel.targets for wheel in native]
    if wanted:
        others = [w for w in native if not any(wanted.accepts(tag.platform) for tag in w.tags)]
        if others:
            yield AuditIssue("set", f"{_with_tags(others)} cannot be installed on {wanted}")
    elif targets and all(targets) and not set.intersection(*targets):
        yield AuditIssue("set", f"no single platform can install all of {_with_tags(native)}")


def _with_tags(wheels: Sequence[Package]) -> str:
    return ", ".join(f"{wheel.project} ({some(wheel.tag_texts)})" for wheel in wheels)


def _version_findings(
    wheel: Package, other: Package, promises: Promises, target: Target, extra: str | None
) -> Iterator[AuditIssue]:
    """Whether `wheel` accepts `other`."""
    one, two = (f"{w.project} {w.version}" for w in (wheel, other))
    paired = {promise.same_release_as for promise in promises.made_of(wheel.project, wheel.version)}
    if other.project in paired and wheel.version.release[:3] != other.version.release[:3]:
        yield AuditIssue("set", f"{one} must be of the same release as {two}")
    if unmet := _unmet(wheel, other, target, extra):
        yield AuditIssue(
            "set", f"{one} asks for {other.project}{unmet.specifier}, not {other.version}"
        )


def _unmet(wheel: Package, other: Package, target: Target, extra: str | None) -> Requirement | None:
    """The line of `wheel` that rules `other` out, when it is installed with `extra`."""
    lines = [r for r in wheel.requirements if canonicalize_name(r.name) == other.project]
    binding = [line for line in lines if target.needs(line, extra)]
    if binding or not lines:
        return next((line for line in binding if not _admits(line, other.version)), None)
    # Only other extras name it. Any of them will do, as will a version between their pins.
    lines = [line for line in lines if "extra" in str(line.marker)]
    pins = [s.version for line in lines for s in line.specifier if s.operator == "=="]
    exact = [Version(Version(pin).public) for pin in pins if "*" not in pin]
    between = exact and min(exact) <= Version(other.version.public) <= max(exact)
    if between or any(_admits(line, other.version) for line in lines):
        return None
    return next(iter(lines), None)


def _admits(line: Requirement, version: Version) -> bool:
    return line.specifier.contains(version, prereleases=True)


def target_for(wheels: Sequence[Package]) -> Target | None:
    """Where the set would be installed, with the Python nearest to ours. None if none fits all."""
    pythons = set.intersection(*(set(pythons_for(w.tags, w.requires_python)) for w in wheels))
    if not pythons:
        return None
    python = Host.current().python.nearest_first(pythons)[0]
    system, arch = min((t for w in wheels for t in w.targets), default=("linux", "x86_64"))
    return Target(Platform(system, arch, None, "cpu"), python)
