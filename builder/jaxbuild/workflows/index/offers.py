"""Choosing the sets that a project installs, from a site's folder or from its URL."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, urlsplit, urlunsplit

from packaging.version import Version
from pydantic import TypeAdapter, ValidationError

from jaxbuild.formats.index_records import Listing, SetSummary, version_of
from jaxbuild.support.errors import BadInput, NotFound
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.text import first_problem
from jaxbuild.support.urls import check_address, public_url
from jaxbuild.support.wording import some
from jaxbuild.tools.download.http import Http
from jaxbuild.workflows.index.pages import OLDER_SETS
from jaxbuild.workflows.index.pins import newest_builds
from jaxbuild.workflows.index.site import Site

LATEST, NIGHTLY = "latest", "nightly"

_FRONT_PAGE_DATA = re.compile(rb'<script type="application/json" id="sets">(.*?)</script>', re.S)
_GIVE_THE_ROOT = "Give the URL of the index's front page. If it is right, upgrade jaxbuild."


def root_of(url: str, what: str) -> str:
    """A site's URL, without credentials, in characters that no shell or TOML file reads as code."""
    parts = urlsplit(public_url(check_address(url, what, ("https", "http"))))
    if not re.fullmatch(r"[\w.:\[\]-]+", parts.netloc):
        raise BadInput(f"{what} is not a valid URL.", "Check its host name.")
    path = parts.path.removesuffix("/index.html").rstrip("/")
    return urlunsplit(parts._replace(path=quote(f"{path}/", safe="/%:")))


@dataclass(frozen=True)
class Published:
    listings: Sequence[Listing]
    read: Callable[[str], SetSummary]
    """A set's record, by its name."""

    @classmethod
    def in_folder(cls, site: Site) -> Self:
        site.require()
        entries = site.entries()
        listings = [entry.listing for entry in entries.values() if not entry.pruned]
        return cls(listings, entries.__getitem__)

    @classmethod
    def at(cls, url: str, http: Http) -> Self:
        """A static server lists no folder, but the front page has always listed the sets."""
        root = root_of(url, "SITE")
        parts = urlsplit(url)
        # The pages are fetched with the URL's credentials, and with any token in its query.
        with_login = parts._replace(fragment="")

        def get(page: str) -> bytes:
            address = urlunsplit(with_login._replace(path=urlsplit(root).path + quote(page)))
            return http.get(address, lambda answer: answer.content, _fresh)

        def read(name: str) -> SetSummary:
            try:
                return SetSummary.model_validate_json(get(f"records/{name}.json"))
            except ValidationError as error:
                problem = f"The record of {name} at {root} is damaged ({first_problem(error)})."
                raise BadInput(problem, "Upgrade jaxbuild, or tell the index's owner.") from error

        try:
            front = get("index.html")
        except NotFound as error:
            raise BadInput(f"{root} is not an index. {error.message}", _GIVE_THE_ROOT) from error
        found = _FRONT_PAGE_DATA.search(front)
        listings = _listings_in(found[1] if found else b"", root)
        if re.search(rb'data-depth="[1-9]', front):
            older = get(OLDER_SETS).strip().removeprefix(b"addOlderSets(").removesuffix(b");")
            listings += _listings_in(older, root)
        return cls(listings, read)

    def withdrawn(self, release: str) -> list[Listing]:
        of_release = [listing for listing in self.listings if listing.release == release]
        return [listing for listing in of_release if listing.state != "passed"]


def _fresh() -> dict[str, str]:
    """A proxy's copy may be from before a yank."""
    return {"Cache-Control": "no-cache"}


def _listings_in(data: bytes, root: str) -> list[Listing]:
    try:
        return TypeAdapter(list[Listing]).validate_json(data)
    except ValidationError as error:
        raise BadInput(f"{root} is not an index that jaxbuild wrote.", _GIVE_THE_ROOT) from error


def choose_sets(
    published: Published,
    release: Version | str,
    platforms: Collection[str],
    pythons: Collection[str],
) -> list[SetSummary]:
    """The newest builds on offer, of the newest release that has them for all that is asked.

    `release` is a version, LATEST or NIGHTLY. With no platforms or Pythons, any will do.
    """
    releases = defaultdict(list)
    for listing in published.listings:
        is_for_platform = not platforms or listing.platform in platforms
        is_for_python = not pythons or listing.python in pythons
        if is_for_platform and is_for_python and _is_wanted(listing.release, release):
            releases[listing.release].append(listing)
    for version in sorted(releases, key=version_of, reverse=True):
        passed = [listing for listing in releases[version] if listing.state == "passed"]
        if not _has_all(passed, platforms, pythons):
            continue
        # The record decides, since a page may be older than a yank.
        sets = newest_builds(in_parallel(published.read, [listing.name for listing in passed]))
        if _has_all([entry.listing for entry in sets], platforms, pythons):
            return sets
    raise _nothing_on_offer(published.listings, release, platforms, pythons)


def _is_wanted(version: str, release: Version | str) -> bool:
    if isinstance(release, Version):
        return version_of(version) == release
    return version_of(version).is_devrelease == (release == NIGHTLY)


def _has_all(
    listings: Iterable[Listing], platforms: Collection[str], pythons: Collection[str]
) -> bool:
    """Each platform that is asked for must have each Python that is."""
    have = defaultdict(set)
    for listing in listings:
        have[listing.platform].add(listing.python)
    if platforms:
        return all(name in have and have[name] >= set(pythons) for name in platforms)
    return any(own >= set(pythons) for own in have.values())


def _nothing_on_offer(
    listings: Iterable[Listing],
    release: Version | str,
    platforms: Collection[str],
    pythons: Collection[str],
) -> BadInput:
    what = {LATEST: "no release", NIGHTLY: "no nightly"}.get(str(release), f"no set of {release}")
    if platforms:
        what += f" for {' and '.join(platforms)}"
    if pythons:
        what += f" on Python {' and '.join(pythons)}"
    message = f"The index offers {what}."
    offers = defaultdict(list)
    for listing in sorted(listings, key=lambda listing: version_of(listing.release), reverse=True):
        if listing.state == "passed":
            offers[listing.platform, listing.python].append(listing.release)
    if not offers:
        return BadInput(message, "Every set in it has failed or is yanked. Add one that passed.")
    remedy = ["Choose with --jax, --platform and --python. These have passed and are not yanked:"]
    for (platform, python), versions in sorted(offers.items()):
        remedy.append(f"  {platform}, Python {python}: {some(versions)}")
    return BadInput(message, "\n".join(remedy))
