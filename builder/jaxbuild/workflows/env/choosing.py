"""Choosing the date, the Pythons to try, and the release that fits the pins and the code."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxbuild.formats.catalog.env_rules import env_rules
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.request import Moving, Request, parse_release
from jaxbuild.making.auto import choose, choose_request
from jaxbuild.making.pairing import Gap
from jaxbuild.making.planner import resolver_for
from jaxbuild.making.releases import Resolver
from jaxbuild.support.errors import BadInput, DownloadFailed, MachineLacks
from jaxbuild.support.host import Python
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.indexes import Indexes
from jaxbuild.workflows.env.code import Code
from jaxbuild.workflows.env.needs import PROJECT, Needs, Pin
from jaxbuild.workflows.env.sources import last_commit_day

_OLDEST_PYTHON = 8
"""Probes need it."""
_LONGEST_DETOUR = 10
"""How many releases away another may be, if the nearest has a drawback."""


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
    if needs.release:
        wanted = needs.release
        days = release_days(canonicalize_name(wanted.name), indexes)
        version = max(wanted.specifier.filter(days), default=None)
        if not version and not needs.pins:
            raise BadInput(
                f"There is no folder {wanted.name}, and no index has {wanted}.",
                "Check the name and the version, or say where it is with --index-url.",
            )
        day = days[version] if version else None
        if day:
            return day, f"when {wanted.name} {version} was released"
        return today(), "today"
    day = last_commit_day(needs.folder) if needs.folder else None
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

    The others follow by nearness, the older first. Python 3.N comes out in October of 2011 + N.
    """

    def newest_on(when: date) -> int:
        return when.year - 2011 - (when.month <= 10)

    usual = newest_on(day) - 1
    minors = range(_OLDEST_PYTHON, newest_on(today()) + 1)
    return [Python(3, minor) for minor in sorted(minors, key=lambda minor: abs(minor - usual))]


@dataclass(frozen=True)
class _Offer:
    """The sets that a release has."""

    platform: Platform
    pythons: list[Python]
    versions: Mapping[str, Version]
    """Of its wheels. One that was deleted may have given way to another version."""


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

    @property
    def of_the_day(self) -> Version:
        """The newest release that had come out."""
        out = [release for release, day in self.days.items() if (day or self.day) <= self.day]
        return max(out, default=min(self.days))

    def last_day_of(self, release: Version) -> date:
        """The last day on which it was the newest, but none after the project's."""
        later = [day for other, day in self.days.items() if other > release and day]
        return min([self.day, *(day - timedelta(1) for day in later)])

    def choose(self, pins: Sequence[Pin], own_code: Code, other_code: Code) -> Choice:
        """Pins count most, then the project's code, and then that of its packages."""
        releases = self._named() or list(self.days)
        nearest = _nearest_first(releases, self.of_the_day)
        usual = min(nearest, key=lambda release: self._unmet(pins, release))

        def misfit(release: Version) -> tuple[int, ...]:
            broken, missing = own_code.broken_by(release, usual), own_code.missing_in(release)
            return *self._unmet(pins, release), len(broken), len(missing)

        ideal = min(_nearest_first(releases, usual), key=misfit)
        offer = self._offer_of(ideal, ideal)
        obstacle = self._drawback(offer, ideal, pins)
        if isinstance(offer, _Offer) and not obstacle:
            return Choice(ideal, offer.pythons, ideal, "", usual)
        ranks = {}
        for release in _nearest_first(releases, ideal):
            ranks[release] = (*misfit(release), len(other_code.broken_by(release, ideal)))
        found = self._first_offered(ranks, ideal, pins)
        if not found:
            raise BadInput(
                f"There is no set of {self.project} {ideal} that can be used here: {obstacle}.",
                "Change --jax, --python or --platform. `jaxbuild list` shows the releases.",
            )
        release, offer = found
        return Choice(release, offer.pythons, ideal, "" if release == ideal else obstacle, usual)

    def _first_offered(
        self, ranks: Mapping[Version, tuple[int, ...]], ideal: Version, pins: Sequence[Pin]
    ) -> tuple[Version, _Offer] | None:
        """A set with a drawback gives way to a near one that has none, and fits as well."""
        for release in sorted(ranks, key=ranks.__getitem__):
            offer = self._offer_of(release, ideal)
            if isinstance(offer, str):
                continue
            near = _nearest_first(sorted(ranks), ideal)[: 2 * _LONGEST_DETOUR + 1]
            for other in (release, *near):
                if ranks[other] > ranks[release]:
                    continue
                better = offer if other == release else self._offer_of(other, ideal)
                if isinstance(better, _Offer) and not self._drawback(better, other, pins):
                    return other, better
            return release, offer
        return None

    def _drawback(self, offer: _Offer | str, release: Version, pins: Sequence[Pin]) -> str:
        if isinstance(offer, str):
            return offer
        if self.is_auto and offer.platform.accelerator == "cpu" and self._has_gpu:
            return "it has no set for this machine's GPU"
        for pin in pins:
            version = offer.versions.get(pin.name)
            if version and self._allows(pin, release) and not pin.allows(version):
                return f"its set has {pin.name} {version}, which {pin} rules out"
        return ""

    def _unmet(self, pins: Sequence[Pin], release: Version) -> tuple[int, ...]:
        """How many pins it misses. The project's own come first, and those on jax before others."""
        missed = [pin for pin in pins if not self._allows(pin, release)]
        counts = Counter((pin.by == PROJECT, pin.name == self.project) for pin in missed)
        return counts[True, True], counts[True, False], counts[False, True], counts[False, False]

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
        if not pin.name.startswith(self.project):  # Such as libtpu, which has its own numbers.
            return True
        if pin.name == "jaxlib":
            older = Version("0")
            for last, jaxlib in env_rules().jaxlib_of_jax.items():
                if release <= Version(last):
                    return _meets(pin, older, Version(jaxlib))
                older = Version(jaxlib)
        return pin.allows(release)

    def _offer_of(self, release: Version, ideal: Version) -> _Offer | str:
        """Or why it has no set."""
        with self.offering_the_cpu():
            return self._look_up(release, ideal)

    def _look_up(self, release: Version, ideal: Version) -> _Offer | str:
        if not any(release in recipe.releases for recipe in self._native_recipes):
            return "no recipe covers it"
        pythons = self._pythons(min(release, ideal))
        request = replace(self.request, release=str(release))
        if self.is_auto:
            try:
                quiet = replace(self.context, progress=Progress())
                request = choose_request(request, self.catalog, quiet)
            except MachineLacks as error:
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
        versions = {wheel.name: wheel.version for wheel in nearest[1]}
        return _Offer(request.platform, allowed or having, versions)

    @cached_property
    def _native_recipes(self) -> list[Recipe]:
        platforms = [self.request.platform]
        if self.is_auto:
            platforms = [p for p in self.catalog.platforms if p.runs_natively_on(self.context.host)]
        return [recipe for platform in platforms for recipe in self.catalog.recipes_for(platform)]

    def _pythons(self, release: Version) -> list[Python]:
        """A project that is held on an old release has the Python of that release's time."""
        if self.request.python:
            return [self.request.python]
        return pythons_of(self.last_day_of(release))

    def _resolver(self, request: Request, python: Python) -> Resolver:
        context = self.context
        asked = replace(request, python=python)
        return resolver_for(asked, self.catalog, context.fetcher, context.cache, context.host)

    @contextmanager
    def offering_the_cpu(self) -> Iterator[None]:
        """An old release's wheels for a GPU are in an archive, which may be out of reach."""
        try:
            yield
        except DownloadFailed as error:
            if self.is_auto and self._has_gpu:
                cpu = Platform.cpu_of(self.context.host)
                error.remedy += f" To do without the GPU, add `--platform {cpu}`."
            raise

    @cached_property
    def _has_gpu(self) -> bool:
        return choose(self.catalog).platform.accelerator != "cpu"


def _meets(pin: Pin, older: Version, newest: Version) -> bool:
    """Whether the pin allows `newest`, or names a version that came out after `older`."""
    named = [Version(each.version) for each in pin.versions if "*" not in each.version]
    return pin.allows(newest) or any(older < v < newest and pin.allows(v) for v in named)


def _nearest_first(releases: Sequence[Version], wanted: Version) -> list[Version]:
    """By the number of releases between. Of two that are equally near, the older is first."""
    middle = bisect_left(releases, wanted)
    positions = sorted(range(len(releases)), key=lambda position: abs(position - middle))
    return [releases[position] for position in positions]
