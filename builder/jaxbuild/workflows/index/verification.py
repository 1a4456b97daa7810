"""Checking that the pages match the records, and that every link leads to the right bytes."""

import hashlib
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import requests

from jaxbuild.formats.index_records import SetSummary
from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.files import sha256_of
from jaxbuild.support.parallel import in_parallel
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.workflows.index.pages import render_pages
from jaxbuild.workflows.index.site import Site

_REFRESH = "Run `jaxbuild index refresh` to write the pages again from the records."
_RESTORE = (
    "Delete the stored file if it is there, and run `jaxbuild index add` on its set again, with "
    "--mirror if the file is upstream's. Or yank its sets with `jaxbuild index yank`."
)


@dataclass(frozen=True)
class SiteProblem:
    detail: str
    remedy: str


@dataclass(frozen=True)
class Verified:
    pages: int
    files: int
    not_checked: int
    """Files on other hosts, when offline."""
    problems: list[SiteProblem]


@dataclass(frozen=True)
class _Link:
    url: str
    sha256: str
    size: int | None

    @property
    def is_remote(self) -> bool:
        return "://" in self.url


def verify(site: Site, fetcher: Fetcher, *, quick: bool, offline: bool) -> Verified:
    """With `quick`, a file on another host is asked only for its size."""
    with site.locked():
        entries = list(site.entries().values())
        pages = dict(render_pages(site.root, entries))
        problems = []
        for name, page in pages.items():
            if not site.has_page(name, page):
                detail = f"{name} is missing or does not match the records."
                problems.append(SiteProblem(detail, _REFRESH))
        strays = sorted(site.page_names() - pages.keys())
        problems += [SiteProblem(f"{name} belongs to no record.", _REFRESH) for name in strays]
        targets = _targets(entries)
        local = [target for target in targets if not target.is_remote]
        faults = in_parallel(partial(_local_fault, site), local)
    # Downloads can take hours, and writers need not wait for them.
    if not offline:
        remote = [target for target in targets if target.is_remote]
        faults += in_parallel(partial(_remote_fault, fetcher, quick), remote)
    problems += [SiteProblem(fault, _RESTORE) for fault in faults if fault]
    html_pages = [name for name in pages if name.endswith(".html")]
    checked = len(faults)  # It has None for a sound file.
    return Verified(len(html_pages), checked, len(targets) - checked, problems)


def _targets(entries: list[SetSummary]) -> list[_Link]:
    """A yanked set's upstream links are left out: a deleted upstream file is a reason to yank."""
    targets = []
    for entry in entries:
        if entry.pruned:
            continue
        for file in entry.files:
            if file.url and (file.stored_as or entry.on_offer):
                targets.append(_Link(file.url, file.sha256, file.size))
            if file.metadata_sha256:
                targets.append(_Link(f"{file.url}.metadata", file.metadata_sha256, None))
    return list(dict.fromkeys(targets))


def _local_fault(site: Site, target: _Link) -> str | None:
    name = unquote(target.url)
    if not (site.root / name).is_file():
        return f"{name} is missing."
    return _hash_fault(name, sha256_of(site.root / name), target)


def _remote_fault(fetcher: Fetcher, quick: bool, target: _Link) -> str | None:
    def read(response: requests.Response) -> str | None:
        length = response.headers.get("Content-Length", "")
        if target.size and length.isdecimal():
            if int(length) != target.size:
                return f"{target.url} has {length} bytes, not {target.size}."
            if quick:
                return None
        digest = hashlib.sha256()
        for chunk in response.iter_content(1 << 18):
            fetcher.http.check_open()
            digest.update(chunk)
        return _hash_fault(target.url, digest.hexdigest(), target)

    try:
        return fetcher.http.get(target.url, read, lambda: {"Accept-Encoding": "identity"})
    except DownloadFailed as error:
        return error.message


def _hash_fault(name: str, found: str, target: _Link) -> str | None:
    if found == target.sha256:
        return None
    return f"{name} has the sha256 {found}, not {target.sha256}."
