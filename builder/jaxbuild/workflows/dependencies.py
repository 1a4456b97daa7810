"""The other packages that a set installs with: choosing their files, and recording them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from jaxbuild.checking.testbeds import environment_for, requirements_of
from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.catalog.checks import LIBRARIES
from jaxbuild.formats.check_scripts import CheckScript
from jaxbuild.formats.privacy import HIDDEN
from jaxbuild.formats.report import Dependency, Evidence, Report
from jaxbuild.formats.set_folder import PYLOCK, urls_in
from jaxbuild.formats.wheel_set import Pins, Tests, WheelSet
from jaxbuild.support.errors import BadInput, DownloadFailed
from jaxbuild.support.files import key_of
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.urls import public_url
from jaxbuild.tools.context import Context
from jaxbuild.tools.venvs import NotInstallable


def resolve_dependencies(
    wheel_set: WheelSet, preferred: Mapping[str, str], context: Context
) -> list[Artifact]:
    """All that the target's own machine needs, with the `preferred` versions where they fit.

    They include a vendor's libraries, and what the checks and --with need.
    """
    own = wheel_set.recipe.wheels.keys()
    spec = environment_for(wheel_set, device=True, requires=wheel_set.tests.packages)
    if not spec.requires and requirements_of(wheel_set).keys() <= own:
        return []
    # Those are not compiled yet, when a lock is made.
    unmade = own - {wheel.project for wheel in spec.wheels}
    spec = replace(spec, without=tuple(sorted(unmade)), preferred=preferred)
    platform, glibc = wheel_set.recipe.platform, wheel_set.recipe.checks.glibc
    target = context.installer.foreign_target(platform, wheel_set.python, context.host, glibc)
    return [f for f in context.installer.resolve(spec, target) if f.project not in own]


def changed_by_the_user(wheel_set: WheelSet, context: Context) -> bool:
    """Whether --with or --as-of gives the set other dependencies than it would get alone."""
    chosen_for = wheel_set.own_tests
    if chosen_for.as_of:
        return True
    if not chosen_for.packages:
        return False
    try:
        usual = resolve_dependencies(replace(wheel_set, tests=Tests(), pins=None), {}, context)
        chosen = resolve_dependencies(replace(wheel_set, tests=chosen_for, pins=None), {}, context)
    except NotInstallable:  # Then a build has left the packages out of its choice.
        return wheel_set.pins is not None
    return not {file.file for file in usual} <= {file.file for file in chosen}


def pins_of(
    report: Report, folder: Path, scripts: Sequence[CheckScript], given: Tests
) -> tuple[Pins | None, Tests]:
    """The dependencies of a set that has been built, and the tests that it was built with."""
    urls = urls_in(folder)
    files = tuple(Artifact(other.file, other.sha256) for other in report.dependencies or ())
    found = {file.project: urls.get(file.file) for file in files}
    packages = []
    for text in report.packages:
        project = Tests.project_of(text)
        url = found.get(project)
        if HIDDEN in text and not url:
            does_not_apply = report.dependencies is not None and project not in found
            if does_not_apply or project in map(Tests.project_of, given.packages):
                continue
            raise BadInput(
                f"The set was built with '{text}', and it has no {PYLOCK} with that URL.",
                "Give the requirement again with --with.",
            )
        packages.append(text.replace(HIDDEN, url or ""))
    tests = Tests(tuple(packages), tuple(scripts), as_of=report.as_of)
    if report.dependencies is None:
        return None, tests
    return Pins(files, tests), tests


def with_dependencies(report: Report, wheel_set: WheelSet, context: Context) -> Report:
    """A set that has passed is not lost if they cannot be looked up."""
    tested: dict[str, str] = {}
    compared: dict[str, str] = {}
    for check in reversed(report.checks):
        if check.status != "passed":
            continue
        if check.kind == LIBRARIES and check.evidence is Evidence.INSPECTED:
            compared |= check.packages
        else:
            tested |= check.packages
    try:
        found = _dependencies(wheel_set, tested, compared | tested, context)
    except (DownloadFailed, NotInstallable) as error:
        context.progress.warn(f"The set gets no pylock.toml. {error.message}")
        return report
    unlocated = ", ".join(other.file for other in found if not other.url)
    if unlocated:
        context.progress.warn(
            f"The set gets no pylock.toml, because these have no permanent URL: {unlocated}"
        )
    return report.model_copy(update={"dependencies": found})


def look_up_early(wheel_set: WheelSet, context: Context) -> None:
    """For a set that no check will install. `with_dependencies` reports any failure."""
    with suppress(DownloadFailed, NotInstallable):
        _dependencies(wheel_set, {}, {}, context)


def _dependencies(
    wheel_set: WheelSet, tested: Mapping[str, str], preferred: Mapping[str, str], context: Context
) -> tuple[Dependency, ...]:
    """`tested` has the versions that the checks ran with. `preferred` adds those only compared."""
    if wheel_set.pins:
        return _described(_located(wheel_set, wheel_set.pins.files, context), tested)
    settings = context.settings
    key = key_of(
        [
            sorted(wheel_set.hashes.values()),
            str(wheel_set.recipe.platform),
            str(wheel_set.python),
            tested,
            preferred,
        ],
        [
            environment_for(wheel_set, device=True, requires=wheel_set.tests.packages).requires,
            wheel_set.recipe.extra,
        ],
        [settings.index_url, settings.extra_index_urls, settings.find_links, settings.no_index],
        [settings.mirrors, str(wheel_set.tests.as_of)],
    )
    # Like an environment, a result serves for the day, or at any age when offline.
    day, rows = context.cache.recall("dependencies", key) or (None, None)
    if rows is None or not (settings.offline or day == str(date.today())):
        files = resolve_dependencies(wheel_set, preferred, context)
        hashed = in_parallel(lambda file: context.fetcher.with_hash(file)[0], files)
        rows = [record.as_json() for record in _described(hashed, tested)]
        context.cache.remember("dependencies", key, [str(date.today()), rows])
    return tuple(map(Dependency.model_validate, rows))


def _located(wheel_set: WheelSet, files: Sequence[Artifact], context: Context) -> list[Artifact]:
    indexes = environment_for(wheel_set, device=True).indexes
    direct: dict[str, tuple[str]] = {}
    for wanted in map(Requirement, wheel_set.tests.packages):
        if wanted.url:
            direct[canonicalize_name(wanted.name)] = (wanted.url,)
    files = [replace(f, urls=direct.get(f.project, ()), indexes=indexes) for f in files]
    return in_parallel(context.fetcher.located, files)


def _described(files: Sequence[Artifact], tested: Mapping[str, str]) -> tuple[Dependency, ...]:
    return tuple(_describe(file, tested) for file in sorted(files, key=lambda file: file.project))


def _describe(file: Artifact, tested: Mapping[str, str]) -> Dependency:
    # Without its signature, which is a secret, a signed URL is a dead link.
    unsigned = [url for url in file.urls if "?" not in url]
    url = unsigned[0] if unsigned else None
    return Dependency(
        name=file.project,
        version=str(file.version),
        file=file.file,
        sha256=file.sha256,
        url=url and public_url(url),
        public=url is not None and file.is_public_at(url),
        tested=tested.get(file.project) == str(file.version),
    )
