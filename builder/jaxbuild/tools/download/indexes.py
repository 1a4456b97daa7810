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
from jaxbuild.tools.download.settings import Settings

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
        files = [Artifact(file, sha256, (url,), (), *rest) for file, sha256, url, *rest in rows]
        return cls(files, *freshness)

    def as_json(self) -> list[Any]:
        rows = [(a.file, a.sha256, public_url(a.urls[0]), *_DETAILS(a)) for a in self.files]
        # A signed link is a secret, and expires, so the next run must ask for it again.
        signed = any(re.search(r"\?|//[^/]*@", artifact.urls[0]) for artifact in self.files)
        return [rows] if signed else [rows, self.fresh_until, self.tag, self.digest]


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
        pages |= {u: u if u.endswith(_HTML) else f"{u.rstrip('/')}/{project}/" for u in roots}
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
        urls = [self._settings.mirrored(url) for url in places if url not in self._down]
        present = [url for url in urls if not (path := local_path(url)) or path.exists()]
        return [self._http.with_credentials(url) for url in present]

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
        page = path / "index.html" if path.is_dir() else path
        found = _read_file(page) if page.suffix in _HTML and page.is_file() else []
        files = filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path])
        return found + [Artifact(file.name, None, (file.as_uri(),)) for file in files]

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

        headers = {"Accept": _ACCEPT} | ({"If-None-Match": known.tag} if known.tag else {})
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
    if (found := _read_page(response.content, response.url, is_json=is_json)) is None:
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
    if (found := _read_page(page.read_bytes(), page.as_uri(), is_json=False)) is None:
        raise BadInput(
            f"{page} is not a page of links that jaxbuild can read.", "Fix it, or remove it."
        )
    return found


def _read_page(page: bytes, url: str, *, is_json: bool) -> list[Artifact] | None:
    """None if it is not a valid page."""
    try:
        return _artifacts(_json_links(page, url) if is_json else _html_links(page, url))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def _json_links(page: bytes, url: str) -> Iterator[dict[str, Any]]:
    """pypi-simple refuses a page for fields that an installer never reads, and pip does not."""
    files = parse_json(page)["files"] or ()
    return (file | {"url": urljoin(url, file["url"])} for file in files if file.get("url"))


def _html_links(page: bytes, url: str) -> Iterator[dict[str, Any]]:
    from pypi_simple import DistributionPackage, RepositoryPage, UnsupportedRepoVersionError

    try:
        links = RepositoryPage.from_html(page, url).links
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from error
    for link in links:
        package = DistributionPackage.from_link(link)
        yield {
            "filename": package.filename,
            "url": package.url,
            "hashes": package.digests,
            "requires-python": package.requires_python,
            "yanked": package.is_yanked and (package.yanked_reason or True),
            "core-metadata": package.has_metadata,
            "upload-time": link.attrs.get("data-upload-time"),
        }


def _artifacts(files: Iterable[Mapping[str, Any]]) -> list[Artifact]:
    """`files` have the keys of PEP 691. Any but `url` may be null or missing."""
    found = []
    for file in files:
        # As pip does, go by the URL: on a flat page a link's text can be anything.
        named = unquote(urlsplit(file["url"]).path).rpartition("/")[2]
        name = named if named.endswith(_ENDINGS) else file.get("filename") or ""
        hashes = {k.lower(): str(v).lower() for k, v in (file.get("hashes") or {}).items() if v}
        sha256, yanked = hashes.get("sha256", ""), file.get("yanked")
        others = (f"{kind}={hashes[kind]}" for kind in _OTHER_HASHES if kind in hashes)
        day = re.match(r"\d{4}-\d\d-\d\d", str(file.get("upload-time")))
        if name.endswith(_ENDINGS) and re.fullmatch(r"\w[\w.+!-]*", name):
            found.append(
                Artifact(
                    file=name,
                    sha256=sha256 if re.fullmatch("[0-9a-f]{64}", sha256) else None,
                    urls=(file["url"],),
                    requires_python=str(file.get("requires-python") or "") or None,
                    yanked=(yanked if isinstance(yanked, str) else "") if yanked else None,
                    has_metadata=bool(file.get("core-metadata") or file.get("dist-info-metadata")),
                    other_hash=None if sha256 else next(others, None),
                    uploaded=day[0] if day else None,
                )
            )
    return found


def _merge(artifacts: Iterable[Artifact]) -> list[Artifact]:
    """One artifact for each file name. The first place to give a hash decides its content."""
    merged: dict[str, Artifact] = {}
    for artifact in artifacts:
        first = merged.setdefault(artifact.file, artifact)
        if first is not artifact:
            agree = None in (first.sha256, artifact.sha256) or first.sha256 == artifact.sha256
            if agree and (first.sha256 or not (first.other_hash or local_path(first.urls[0]))):
                sha256 = first.sha256 or artifact.sha256
                merged[first.file] = replace(
                    first,
                    sha256=sha256,
                    urls=first.urls + artifact.urls,
                    public_urls=first.public_urls + artifact.public_urls,
                )
    return list(merged.values())
