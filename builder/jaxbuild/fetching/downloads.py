"""Downloading one file into the cache, resuming where an earlier try stopped."""

import hashlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbuild.errors import DownloadFailed
from jaxbuild.fetching.artifacts import local_path
from jaxbuild.support.files import sha256_of
from jaxbuild.support.progress import Advance
from jaxbuild.support.redaction import public_url

if TYPE_CHECKING:
    import requests

    from jaxbuild.fetching.http import Http

_CHUNK = 1 << 18
_LARGEST = 16 << 30


def copy_local(source: Path, sha256: str, partial: Path) -> None:
    if not source.is_file():
        raise DownloadFailed(f"{source} is not there.", "Check the path.")
    shutil.copyfile(source, partial)
    _check(partial, sha256_of(partial), sha256, source.as_uri())


def download(http: "Http", url: str, sha256: str, partial: Path, advance: Advance) -> None:
    """Complete the file `partial`, so that it has this hash. A wrong file is deleted."""

    def headers() -> dict[str, str]:
        size = partial.stat().st_size if partial.exists() else 0
        return {"Accept-Encoding": "identity"} | ({"Range": f"bytes={size}-"} if size else {})

    def read(response: "requests.Response") -> tuple[str, bool]:
        if response.status_code == 416:  # What is there is whole, or too long.
            return (sha256_of(partial) if partial.exists() else ""), True
        resumed = response.status_code == 206
        return _receive(http, response, partial, resumed, advance), resumed

    found, resumed = http.get(url, read, headers)
    if found != sha256 and resumed:
        # The part from before may be at fault, so the server gets one clean try.
        partial.unlink(missing_ok=True)
        found, _ = http.get(url, read, headers)
    _check(partial, found, sha256, url)


def _receive(
    http: "Http", response: "requests.Response", partial: Path, resumed: bool, advance: Advance
) -> str:
    with partial.open("a+b" if resumed else "w+b") as stream:
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256")
        done = stream.tell()
        length = response.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else None
        # Not decoded: some servers call a .tar.gz gzip-encoded, and its hash is of the raw bytes.
        while chunk := response.raw.read1(_CHUNK, decode_content=False):
            http.check_open()
            stream.write(chunk)
            digest.update(chunk)
            done += len(chunk)
            advance(done, total)
            if done > _LARGEST:
                break
    return digest.hexdigest()


def _check(partial: Path, found: str, expected: str, url: str) -> None:
    if found == expected:
        return
    start = b""
    if partial.exists():
        with partial.open("rb") as stream:
            start = stream.read(512).lstrip().lower()
        partial.unlink()
    message = f"{local_path(url) or public_url(url)} has the sha256 {found}, not {expected}."
    if start.startswith((b"<!doctype html", b"<html")):
        raise DownloadFailed(
            f"{message} The server sent a web page in its place.",
            "That is often a login page: log in to the proxy or the index, and run it again.",
        )
    raise DownloadFailed(
        message,
        "Nothing was cached. Get the original from a mirror (JAXBUILD_MIRRORS, --find-links), "
        "or pin a source archive by its git commit.",
    )
