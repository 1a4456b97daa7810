"""What a set is held to: its wheels keep their promises, and fit each other."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
from jaxbuild.support.wording import some
from jaxbuild.tools.compatibility import Target, pythons_for


def promise_findings(wheel: Inspection, promises: Promises) -> Iterator[AuditIssue]:
    made = promises.made_of(wheel.project, wheel.version)
    if not made:
        text = "jaxbuild has no list of the files that it must contain"
        yield AuditIssue("members", text, fails=False)
    gpus: list[str] = []
    for promise in made:
        yield from _missing_members(wheel, promise)
        yield from _misstated_versions(wheel, promise)
        gpus += promise.gpu_architectures
    yield from _gpu_findings(wheel, promises.in_order(gpus), promises)
    yield from _cpu_findings(wheel, _allowed_cpu_features(made))


def _missing_members(wheel: Inspection, promise: WheelPromise) -> Iterator[AuditIssue]:
    members = list(promise.members)
    if promise.version_file:
        members.append(promise.version_file)
    for patterns, paths in ((members, wheel.files), (promise.binaries, wheel.binaries)):
        for pattern in patterns:
            if not any(fnmatchcase(path, pattern) for path in paths):
                yield AuditIssue("members", f"it lacks {pattern}")


def _misstated_versions(wheel: Inspection, promise: WheelPromise) -> Iterator[AuditIssue]:
    if not promise.version_file:
        return
    for path, stated in wheel.stated_versions.items():
        # As jax parses it: a label there makes 0.7.2+x into (0, 7).
        read = tuple(int(part) for part in stated.split(".") if part.isdigit())
        if fnmatchcase(path, promise.version_file) and read[:3] != wheel.version.release[:3]:
            text = f"{path} says {stated}, which jax does not read as {wheel.version.base_version}"
            yield AuditIssue("members", text)


def _gpu_findings(wheel: Inspection, gpus: list[str], promises: Promises) -> Iterator[AuditIssue]:
    if gpus and not wheel.gpu_code:
        yield AuditIssue("gpu", f"it has no GPU code, and is promised for {' '.join(gpus)}")
    yield from code_findings(wheel.gpu_code, gpus, promises)


def code_findings(
    gpu_code: Mapping[str, list[str]], gpus: list[str], promises: Promises
) -> Iterator[AuditIssue]:
    """Whether each binary, by its path, has code for all of `gpus`."""
    by_code = defaultdict(list)
    for path, code in gpu_code.items():
        by_code[tuple(promises.in_order(code))].append(path)
    for built, paths in by_code.items():
        unserved = []
        for gpu in gpus:
            if not any(promises.runs_on(name, gpu) for name in built):
                unserved.append(gpu)
        present = " ".join(built)
        if unserved:
            text = f"no code for {' '.join(unserved)} in {some(paths)}, only {present}"
            yield AuditIssue("gpu", text)
        else:
            yield AuditIssue("gpu", present, fails=False)


def _allowed_cpu_features(made: Sequence[WheelPromise]) -> set[str] | None:
    """Those that every promise allows. None if no promise limits them."""
    limits = [set(promise.cpu_features) for promise in made if promise.cpu_features is not None]
    if not limits:
        return None
    return set.intersection(*limits)


def _cpu_findings(wheel: Inspection, allowed: set[str] | None) -> Iterator[AuditIssue]:
    if wheel.cpu_features is None:
        if allowed is not None:
            yield AuditIssue("cpu", "it has no guard to say which CPU features it was built with")
    elif allowed is not None and not allowed.issuperset(wheel.cpu_features):
        beyond = sorted(set(wheel.cpu_features) - allowed)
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
    repeated = [project for project, count in counts.items() if count > 1]
    if repeated:
        yield AuditIssue("set", f"there is more than one wheel of {some(repeated)}")
        return
    yield from _platform_findings(wheels, recipe)
    target = target_for(wheels)
    if target:
        for wheel, other in permutations(wheels, 2):
            extra = None
            if recipe and wheel.project == recipe.project:
                extra = recipe.extra
            yield from _version_findings(wheel, other, promises, target, extra)
    elif len(wheels) > 1:
        yield AuditIssue("set", f"no single Python version can install all of {_with_tags(wheels)}")
    yield from _file_clashes(wheels)


def _file_clashes(wheels: Sequence[Package]) -> Iterator[AuditIssue]:
    for wheel, other in combinations(wheels, 2):
        shared = wheel.files.keys() & other.files.keys()
        clashes = sorted(path for path in shared if wheel.files[path] != other.files[path])
        if clashes:
            yield AuditIssue(
                "set", f"{wheel.project} and {other.project} each install their own {some(clashes)}"
            )


def _platform_findings(wheels: Sequence[Package], recipe: Recipe | None) -> Iterator[AuditIssue]:
    native = [wheel for wheel in wheels if not _is_for_any_platform(wheel)]
    if recipe:
        foreign = [wheel for wheel in native if not recipe.platform.accepts_any(wheel.tags)]
        if foreign:
            text = f"{_with_tags(foreign)} cannot be installed on {recipe.platform}"
            yield AuditIssue("set", text)
        return
    targets = [wheel.targets for wheel in native]
    all_are_known = len(targets) > 0 and all(targets)
    if all_are_known and not set.intersection(*targets):
        yield AuditIssue("set", f"no single platform can install all of {_with_tags(native)}")


def _is_for_any_platform(wheel: Package) -> bool:
    return any(tag.platform == "any" for tag in wheel.tags)


def _with_tags(wheels: Sequence[Package]) -> str:
    return ", ".join(f"{wheel.project} ({some(wheel.tag_texts)})" for wheel in wheels)


def _version_findings(
    wheel: Package, other: Package, promises: Promises, target: Target, extra: str | None
) -> Iterator[AuditIssue]:
    """Whether `wheel` accepts `other`."""
    one = f"{wheel.project} {wheel.version}"
    two = f"{other.project} {other.version}"
    paired = {promise.same_release_as for promise in promises.made_of(wheel.project, wheel.version)}
    if other.project in paired and wheel.version.release[:3] != other.version.release[:3]:
        yield AuditIssue("set", f"{one} must be of the same release as {two}")
    unmet = _unmet_requirement(wheel, other, target, extra)
    if unmet:
        yield AuditIssue(
            "set", f"{one} asks for {other.project}{unmet.specifier}, not {other.version}"
        )


def _unmet_requirement(
    wheel: Package, other: Package, target: Target, extra: str | None
) -> Requirement | None:
    """The line of `wheel` that rules `other` out, when it is installed with `extra`."""
    lines = [line for line in wheel.requirements if canonicalize_name(line.name) == other.project]
    binding = [line for line in lines if target.needs(line, extra)]
    if binding:
        for line in binding:
            if not _admits(line, other.version):
                return line
        return None
    # Only other extras name it. Any of them will do, as will a version between their pins.
    optional = [line for line in lines if "extra" in str(line.marker)]
    if not optional or _is_between_pins(other.version, optional):
        return None
    if any(_admits(line, other.version) for line in optional):
        return None
    return optional[0]


def _is_between_pins(version: Version, lines: Sequence[Requirement]) -> bool:
    pins = []
    for line in lines:
        for specifier in line.specifier:
            if specifier.operator == "==" and "*" not in specifier.version:
                pins.append(Version(Version(specifier.version).public))
    if not pins:
        return False
    return min(pins) <= Version(version.public) <= max(pins)


def _admits(line: Requirement, version: Version) -> bool:
    return line.specifier.contains(version, prereleases=True)


def target_for(wheels: Sequence[Package]) -> Target | None:
    """Where the set would be installed, with the Python nearest to ours. None if none fits all."""
    pythons_of_each = [set(pythons_for(wheel.tags, wheel.requires_python)) for wheel in wheels]
    pythons = set.intersection(*pythons_of_each)
    if not pythons:
        return None
    python = Host.current().python.nearest_first(pythons)[0]
    targets = set()
    for wheel in wheels:
        targets |= wheel.targets
    system, arch = min(targets, default=("linux", "x86_64"))
    return Target(Platform(system, arch, None, "cpu"), python)
