"""Listing a project's files on indexes, on pages of links and in folders."""

import hashlib
import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urljoin, urlsplit

import requests

from jaxbuild.formats.artifacts import Artifact, local_path
from jaxbuild.formats.privacy import is_public
from jaxbuild.support.errors import BadInput, DownloadFailed, Forbidden, NotFound, Unreachable
from jaxbuild.support.files import key_of
from jaxbuild.support.progress import Progress
from jaxbuild.support.text import parse_json
from jaxbuild.support.urls import public_url
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.http import Http
from jaxbuild.tools.download.settings import LIKE_PIP, Settings

_ENDINGS = (".whl", ".tar.gz", ".zip")
_LOGIN_PAGE = re.compile(rb"<form|type=.?password|\b(log|sign).?in\b", re.IGNORECASE)
# Besides sha256. md5 and sha1 are too weak to prove which file was meant.
_OTHER_HASHES = ("sha512", "sha384", "sha3_512", "sha3_384", "sha3_256", "blake2b", "sha224")
_DETAILS = attrgetter("requires_python", "yanked", "has_metadata", "other_hash", "uploaded")
_PAGE_FORMAT = 2
"""Part of a stored page's key. Raise it when `_Page.as_json` changes."""
_HTML = (".html", ".htm")
_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


@dataclass(frozen=True)
class _Page:
    """A page's files, and what tells whether it has changed since."""

    files: list[Artifact] = field(default_factory=list)
    fresh_until: float = 0
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def from_json(cls, data: list[Any]) -> Self:
        rows, *freshness = data
        files = []
        for file, sha256, url, *details in rows:
            files.append(Artifact(file, sha256, (url,), (), *details))
        return cls(files, *freshness)

    def as_json(self) -> list[Any]:
        rows = [(a.file, a.sha256, public_url(a.urls[0]), *_DETAILS(a)) for a in self.files]
        # A signed link is a secret, and expires, so the next run must ask for it again.
        signed = any(re.search(r"\?|//[^/]*@", artifact.urls[0]) for artifact in self.files)
        if signed:
            return [rows]
        return [rows, self.fresh_until, self.tag, self.digest]


class Indexes:
    def __init__(self, settings: Settings, cache: Cache, progress: Progress, http: Http) -> None:
        self._settings = settings
        self._cache = cache
        self._progress = progress
        self._http = http
        self._down: dict[str, Unreachable] = {}
        self._warned: set[str] = set()
        self._warning = threading.Lock()
        self._pages: dict[str, list[Artifact]] = {}

    @property
    def outage(self) -> Unreachable | None:
        """Why one of the places that were asked so far could not be reached."""
        return next(iter(self._down.values()), None)

    @property
    def usual(self) -> tuple[str, ...]:
        """The URLs of the user's indexes."""
        if self._settings.no_index:
            return ()
        return (self._settings.index_url or _default_index(), *self._settings.extra_index_urls)

    @property
    def named_on_command_line(self) -> bool:
        """Whether --index-url was given. That index then stands in for those of a recipe."""
        return self._settings.index_was_given

    def files(
        self,
        project: str,
        indexes: Sequence[str] | None = None,
        *,
        afresh: bool = False,
        required: str | None = None,
    ) -> list[Artifact]:
        """The project's wheels and sdists in the --find-links places and on `indexes`.

        As in pip, a place that fails is skipped with a warning if another has the project,
        unless it is the `required` one. An index that ends in .html is one flat page of links.
        """
        roots = self.usual if indexes is None else indexes
        pages = {url: url for url in self._settings.find_links}
        for root in roots:
            pages[root] = root if root.endswith(_HTML) else f"{root.rstrip('/')}/{project}/"
        found: list[Artifact] = []
        failures: dict[str, DownloadFailed] = {}
        for place, page in pages.items():
            try:
                if place in self._down:
                    raise self._down[place]
                listed = [file for file in self._page(page, afresh) if file.is_of(project)]
                if listed and self._is_public(page):
                    listed = [replace(file, public_urls=file.urls) for file in listed]
                found += listed
            except DownloadFailed as error:
                failures[place] = error
                if isinstance(error, Unreachable):
                    self._down[place] = error
        for place, failure in failures.items():
            # An index on S3 answers 403 for a project that it does not have.
            lacks_it = isinstance(failure, Forbidden) and place in roots[1:]
            if place == required or not (found or lacks_it):
                raise failure
        for place, failure in failures.items():
            self._warn_once(place, failure)
        return _merge(found)

    def for_uv(self, places: Iterable[str]) -> list[str]:
        """The URLs to give uv. pip skips a place that is down or missing, where uv would stop."""
        urls = []
        for place in places:
            # Without a private index, a public package could take the place of one of its own.
            if place in self._down and self._settings.index_strategy == LIKE_PIP:
                continue
            url = self._settings.mirrored(place)
            path = local_path(url)
            if path is None or path.exists():
                urls.append(self._http.with_credentials(url))
        return urls

    def _is_public(self, page: str) -> bool:
        """A mirror's page counts as the mirror's, since its links may lead back there."""
        url = self._settings.mirrored(page)
        if local_path(url) or "?" in url:
            return False
        return url.startswith(_default_index()) or is_public(url)

    def _warn_once(self, place: str, failure: DownloadFailed) -> None:
        with self._warning:
            if place not in self._warned:
                self._warned.add(place)
                self._progress.warn(f"{failure.message} Continuing without it.")

    def _page(self, url: str, afresh: bool) -> list[Artifact]:
        if afresh or url not in self._pages:
            path = local_path(self._settings.mirrored(url))
            self._pages[url] = self._local(path) if path else self._remote(url, afresh)
        return self._pages[url]

    def _local(self, path: Path) -> list[Artifact]:
        if path.is_dir():
            page, files = path / "index.html", sorted(path.iterdir())
        else:
            page, files = path, [path]
        found = []
        if page.suffix in _HTML and page.is_file():
            found = _read_file(page)
        for file in files:
            if file.is_file():
                found.append(Artifact(file.name, None, (file.as_uri(),)))
        return found

    def _remote(self, url: str, afresh: bool) -> list[Artifact]:
        key = key_of(self._settings.mirrored(url), _PAGE_FORMAT)
        stored = self._cache.recall("listings", key)
        known = _Page()
        if stored:
            known = _Page.from_json(stored)
            is_fresh = not afresh and time.time() < known.fresh_until
            if is_fresh or self._settings.offline:
                return known.files
        page = self._refresh(url, known)
        if not stored or page != known:
            self._cache.remember("listings", key, page.as_json())
        return page.files

    def _refresh(self, url: str, known: _Page) -> _Page:
        def read(response: requests.Response) -> _Page:
            age = re.search(r"max-age=(\d+)", response.headers.get("Cache-Control", ""))
            fresh_until = time.time() + min(int(age[1]), 600) if age else 0
            digest = hashlib.sha256(response.url.encode() + response.content).hexdigest()
            if response.status_code == 304 or digest == known.digest:
                return replace(known, fresh_until=fresh_until)
            files = _read_response(response)
            return _Page(files, fresh_until, response.headers.get("ETag"), digest)

        headers = {"Accept": _ACCEPT}
        if known.tag:
            headers["If-None-Match"] = known.tag
        try:
            return self._http.get(url, read, lambda: headers)
        except NotFound:
            return _Page()


def _default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return PYPI_SIMPLE_ENDPOINT


def _read_response(response: requests.Response) -> list[Artifact]:
    shown = public_url(response.url)
    is_json = "json" in response.headers.get("Content-Type", "")
    found = _read_page(response.content, response.url, is_json=is_json)
    if found is None:
        raise DownloadFailed(
            f"{shown} is not a page of a package index.",
            "Check the URL. The URL of an index usually ends in /simple/.",
        )
    if not found and _LOGIN_PAGE.search(response.content):
        raise DownloadFailed(
            f"{shown} is a login page, not a list of files.",
            "Log in to the proxy, or give the index's credentials in its URL or in ~/.netrc.",
        )
    return found


def _read_file(page: Path) -> list[Artifact]:
    found = _read_page(page.read_bytes(), page.as_uri(), is_json=False)
    if found is None:
        raise BadInput(
            f"{page} is not a page of links that jaxbuild can read.", "Fix it, or remove it."
        )
    return found


def _read_page(page: bytes, url: str, *, is_json: bool) -> list[Artifact] | None:
    """None if it is not a valid page."""
    try:
        links = _json_links(page, url) if is_json else _html_links(page, url)
        return _artifacts(links)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _json_links(page: bytes, url: str) -> Iterator[dict[str, Any]]:
    """pypi-simple refuses a page for fields that an installer never reads, and pip does not."""
    for file in parse_json(page)["files"] or ():
        if file.get("url"):
            yield file | {"url": urljoin(url, file["url"])}


def _html_links(page: bytes, url: str) -> Iterator[dict[str, Any]]:
    from pypi_simple import DistributionPackage, RepositoryPage, UnsupportedRepoVersionError

    try:
        links = RepositoryPage.from_html(page, url).links
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from error
    for link in links:
        package = DistributionPackage.from_link(link)
        yanked: str | bool = package.is_yanked
        if yanked and package.yanked_reason:
            yanked = package.yanked_reason
        yield {
            "filename": package.filename,
            "url": package.url,
            "hashes": package.digests,
            "requires-python": package.requires_python,
            "yanked": yanked,
            "core-metadata": package.has_metadata,
            "upload-time": link.attrs.get("data-upload-time"),
        }


def _artifacts(files: Iterable[Mapping[str, Any]]) -> list[Artifact]:
    """`files` have the keys of PEP 691. Any but `url` may be null or missing."""
    found = []
    for file in files:
        # As pip does, go by the URL: on a flat page a link's text can be anything.
        name = unquote(urlsplit(file["url"]).path).rpartition("/")[2]
        if not name.endswith(_ENDINGS):
            name = file.get("filename") or ""
        sha256, other_hash = _hashes_of(file)
        if not name.endswith(_ENDINGS) or not re.fullmatch(r"\w[\w.+!-]*", name):
            continue
        requires_python = file.get("requires-python")
        day = re.match(r"\d{4}-\d\d-\d\d", str(file.get("upload-time")))
        artifact = Artifact(
            file=name,
            sha256=sha256,
            urls=(file["url"],),
            requires_python=str(requires_python) if requires_python else None,
            yanked=_reason_for_yanking(file),
            has_metadata=bool(file.get("core-metadata") or file.get("dist-info-metadata")),
            other_hash=other_hash,
            uploaded=day[0] if day else None,
        )
        found.append(artifact)
    return found


def _hashes_of(file: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The file's sha256, and if none is listed, another hash such as sha512=..."""
    listed = file.get("hashes") or {}
    hashes = {kind.lower(): str(digest).lower() for kind, digest in listed.items() if digest}
    if "sha256" in hashes:
        if re.fullmatch("[0-9a-f]{64}", hashes["sha256"]):
            return hashes["sha256"], None
        return None, None
    for kind in _OTHER_HASHES:
        if kind in hashes:
            return None, f"{kind}={hashes[kind]}"
    return None, None


def _reason_for_yanking(file: Mapping[str, Any]) -> str | None:
    """None if the file is not yanked, and empty if no reason is given."""
    yanked = file.get("yanked")
    if not yanked:
        return None
    return yanked if isinstance(yanked, str) else ""


def _merge(artifacts: Iterable[Artifact]) -> list[Artifact]:
    """One artifact for each file name. The first place to give a hash decides its content."""
    merged: dict[str, Artifact] = {}
    for artifact in artifacts:
        first = merged.setdefault(artifact.file, artifact)
        if first is not artifact and _can_join(first, artifact):
            merged[first.file] = replace(
                first,
                sha256=first.sha256 or artifact.sha256,
                urls=first.urls + artifact.urls,
                public_urls=first.public_urls + artifact.public_urls,
            )
    return list(merged.values())


def _can_join(first: Artifact, later: Artifact) -> bool:
    if first.sha256:
        return later.sha256 in (None, first.sha256)
    # Another hash, or a file on this disk, also fixes the content, but cannot be compared yet.
    return not first.other_hash and not local_path(first.urls[0])
