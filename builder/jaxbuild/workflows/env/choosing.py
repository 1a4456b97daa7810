"""Choosing the date, the Pythons to try, and the release that fits the pins and the code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request, parse_release
from jaxbuild.making.auto import choose, choose_request
from jaxbuild.making.pairing import Gap
from jaxbuild.making.planner import resolver_for
from jaxbuild.making.releases import Resolver
from jaxbuild.support.errors import BadInput, MachineLacks
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.indexes import Indexes
from jaxbuild.workflows.env.needs import PROJECT, Needs, Pin
from jaxbuild.workflows.env.sources import last_commit_day

_OLDEST_PYTHON = 8
"""Probes need it."""
_DETOUR_FOR_A_GPU = 10
"""How many more releases are looked at, if the nearest would leave the GPU unused."""

Misfit = Callable[[Version], int]
"""How many names that some code uses are missing from a release."""


def today() -> date:
    return datetime.now(UTC).date()


def release_days(project: str, indexes: Indexes) -> dict[Version, date | None]:
    """When each release first came out, oldest first. None if its index does not say."""
    days: dict[Version, date | None] = {}
    for file in sorted(indexes.files(project), key=lambda f: (f.version, f.uploaded or "never")):
        days.setdefault(file.version, date.fromisoformat(file.uploaded) if file.uploaded else None)
    return days


def date_of(needs: Needs, indexes: Indexes) -> tuple[date, str]:
    """The day on which the project last worked, as far as is known, and what tells that."""
    if not needs.folder:
        wanted = [*(pin.requirement for pin in needs.pins), *needs.named][0]
        days = release_days(canonicalize_name(wanted.name), indexes)
        version = max(wanted.specifier.filter(days), default=None)
        if not version and not needs.pins:
            raise BadInput(
                f"There is no folder {wanted.name}, and no index has {wanted}.",
                "Check the name and the version, or say where it is with --index-url.",
            )
        day = version and days[version]
        if day:
            return day, f"when {wanted.name} {version} was released"
        return today(), "today"
    day = last_commit_day(needs.folder)
    if day:
        return min(day, today()), "the day of the project's last commit"
    day = _day_of_newest_pin(needs, indexes)
    if day:
        return day, "when the project's newest pinned release came out"
    changed = datetime.fromtimestamp(max(file.stat().st_mtime for file in needs.files), UTC)
    return min(changed.date(), today()), "when the project's requirements were last saved"


def _day_of_newest_pin(needs: Needs, indexes: Indexes) -> date | None:
    """A pin tells the date only if jax is pinned too: one old gym says nothing of the rest."""
    pinned = [(pin.name, pin.versions) for pin in needs.pins]
    if not any(_is_exact(versions) for _, versions in pinned):
        return None
    pinned += [(canonicalize_name(wanted.name), wanted.specifier) for wanted in needs.named]

    def day_of(pin: tuple[str, SpecifierSet]) -> date | None:
        days = release_days(pin[0], indexes)
        version = max(pin[1].filter(days), default=None)
        return days[version] if version else None

    exact = [pin for pin in pinned if _is_exact(pin[1])]
    return max(filter(None, in_parallel(day_of, exact)), default=None)


def _is_exact(versions: SpecifierSet) -> bool:
    return any(each.operator in ("==", "===") for each in versions)


def pythons_of(day: date) -> list[Python]:
    """First the newest that had been out for a year, when most packages had wheels for it.

    Then come the older ones, and then the newer. Python 3.N comes out in October of 2011 + N.
    """

    def newest_on(when: date) -> int:
        return when.year - 2011 - (when.month <= 10)

    usual = max(newest_on(day) - 1, _OLDEST_PYTHON)
    minors = [*range(usual, _OLDEST_PYTHON - 1, -1), *range(usual + 1, newest_on(today()) + 1)]
    return [Python(3, minor) for minor in minors]


@dataclass(frozen=True)
class Choice:
    release: Version
    pythons: list[Python]
    """Those that it has a set for. The most likely to suit the project is first."""
    ideal: Version
    """The release that the project would get, if there were a set of each."""
    obstacle: str
    """Why that one has no set, if it has none."""
    usual: Version
    """What `ideal` would be without a look at the code."""


@dataclass(frozen=True)
class Chooser:
    request: Request
    """What the user has asked for. With `is_auto`, its platform is only a placeholder."""
    is_auto: bool
    project: str
    day: date
    python: SpecifierSet
    """What the project allows."""
    catalog: Catalog
    context: Context

    @cached_property
    def days(self) -> dict[Version, date | None]:
        listed = release_days(self.project, self.context.fetcher.indexes)
        days = {release: day for release, day in listed.items() if not release.is_prerelease}
        if not days:
            raise BadInput(
                f"The index has no release of {self.project}.",
                "Check --index-url and pip's settings.",
            )
        return {release: day for release, day in days.items() if not release.local}

    def choose(
        self,
        pins: Sequence[Pin],
        own_code: Misfit,
        other_code: Callable[[Version], Misfit] | None = None,
    ) -> Choice:
        """The project's pins count most, then its code, and then those of its dependencies.

        `other_code` is given the ideal release. Only what breaks elsewhere but not there counts.
        """
        own = [pin for pin in pins if pin.by == PROJECT]
        others = [pin for pin in pins if pin.by != PROJECT]

        def unmet(release: Version, some: Sequence[Pin]) -> tuple[int, int]:
            missed = [pin for pin in some if not self._allows(pin, release)]
            return sum(pin.name == self.project for pin in missed), len(missed)

        def misfit(release: Version) -> tuple[object, ...]:
            return unmet(release, own), own_code(release), unmet(release, others)

        releases = self._named() or list(self.days)
        of_the_day = [
            release for release in releases if (self.days[release] or self.day) <= self.day
        ]
        nearest = _nearest_first(releases, max(of_the_day, default=releases[0]))
        usual = min(nearest, key=lambda release: (unmet(release, own), unmet(release, others)))
        ideal = min(nearest, key=misfit)
        breaks = other_code(ideal) if other_code else lambda release: 0

        def rank(release: Version) -> tuple[object, ...]:
            return *misfit(release), 0 if release == ideal else breaks(release)

        ideal_set = self._set_of(ideal, ideal)
        obstacle = ideal_set if isinstance(ideal_set, str) else ""
        if not (isinstance(ideal_set, str) or self._leaves_gpu_unused(ideal_set[0])):
            return Choice(ideal, ideal_set[1], ideal, obstacle, usual)
        ranked = sorted(_nearest_first(releases, ideal), key=rank)
        for position, release in enumerate(ranked):
            found = self._set_of(release, ideal)
            if isinstance(found, str):
                continue
            if self._leaves_gpu_unused(found[0]):
                for other in ranked[position + 1 : position + 1 + _DETOUR_FOR_A_GPU]:
                    better = self._set_of(other, ideal) if rank(other) == rank(release) else ""
                    if not (isinstance(better, str) or self._leaves_gpu_unused(better[0])):
                        obstacle = obstacle or "it has no set for this machine's GPU"
                        return Choice(other, better[1], ideal, obstacle, usual)
            return Choice(release, found[1], ideal, obstacle, usual)
        raise BadInput(
            f"There is no set of {self.project} {ideal} that can be used here: {obstacle}.",
            "Change --jax, --python or --platform. `jaxbuild list` shows the releases.",
        )

    def _named(self) -> list[Version]:
        """The release of --jax."""
        if not self.request.release:
            return []
        release = parse_release(self.request.release)
        if release is Moving.LATEST:
            return [max(self.days)]
        if isinstance(release, Moving) or release not in self.days:
            raise BadInput(
                f"--jax: the index has no release {release} of {self.project}.",
                "Name a release such as 0.4.30, or leave out --jax.",
            )
        return [known for known in self.days if known == release]

    def _allows(self, pin: Pin, release: Version) -> bool:
        """The other wheels are taken to be those that came out with the release."""
        if pin.name != "jaxlib":
            is_numbered_alike = pin.name.startswith(self.project)
            return pin.allows(release) or not is_numbered_alike
        for jaxlib, last in env_rules().jax_of_jaxlib.items():
            if release <= Version(last):
                return pin.allows(Version(jaxlib))
        return pin.allows(release)

    def _set_of(self, release: Version, ideal: Version) -> tuple[Request, list[Python]] | str:
        """The request for it and its Pythons, or why it has no set."""
        pythons = self._pythons(min(release, ideal))
        request = replace(self.request, release=str(release))
        if self.is_auto:
            try:
                quiet = replace(self.context, progress=Progress())
                request = choose_request(request, self.catalog, quiet)
            except MachineLacks as error:
                if not self.catalog.recipe_for(request.platform, release):
                    return "no recipe covers it"
                return error.message.rstrip(".")
        nearest = self._resolver(request, pythons[0]).nearest_set(release)
        if isinstance(nearest, Gap):
            return str(nearest)
        having = [p for p in pythons if self._resolver(request, p).newest(lambda _: True)]
        exact = replace(request, substitutes=False)
        having.sort(key=lambda python: not self._resolver(exact, python).newest(lambda _: True))
        allowed = [python for python in having if f"{python.number}.99" in self.python]
        if not having:
            return f"it has no set for Python {pythons[0]}"
        return request, allowed or having

    def _pythons(self, release: Version) -> list[Python]:
        """A project that is held on an old release has the Python of that release's time."""
        if self.request.python:
            return [self.request.python]
        successors = [day for later, day in self.days.items() if later > release and day]
        return pythons_of(min([self.day, *successors]))

    def _resolver(self, request: Request, python: Python) -> Resolver:
        context = self.context
        asked = replace(request, python=python)
        return resolver_for(asked, self.catalog, context.fetcher, context.cache, context.host)

    def _leaves_gpu_unused(self, request: Request) -> bool:
        return self.is_auto and request.platform.accelerator == "cpu" and self._has_gpu

    @cached_property
    def _has_gpu(self) -> bool:
        return choose(self.catalog).platform.accelerator != "cpu"


def _nearest_first(releases: Sequence[Version], wanted: Version) -> list[Version]:
    """By the number of releases between. Of two that are equally near, the older is first."""
    middle = releases.index(wanted)
    positions = sorted(range(len(releases)), key=lambda position: abs(position - middle))
    return [releases[position] for position in positions]
