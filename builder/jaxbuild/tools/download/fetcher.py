"""Getting a file into the cache, resuming where a try stopped, or reading ranges of it."""

import hashlib
import io
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self, cast

import requests

from jaxbuild.formats.artifacts import Artifact, local_path
from jaxbuild.support.errors import DownloadFailed, Unreachable
from jaxbuild.support.files import key_of, sha256_of
from jaxbuild.support.parallel import in_parallel
from jaxbuild.support.progress import Advance, Progress
from jaxbuild.support.urls import public_url
from jaxbuild.tools.cache import FIRST_USES, Cache
from jaxbuild.tools.download.conda_forge import CondaForge
from jaxbuild.tools.download.http import Http
from jaxbuild.tools.download.indexes import Indexes
from jaxbuild.tools.download.settings import Settings

_CHUNK = 1 << 18
_LARGEST = 16 << 30
_BLOCK = 1 << 17


class _WrongHash(DownloadFailed):
    """The server sent another file than the expected one."""


class Fetcher:
    """Safe to use from several threads. Closing it stops their downloads."""

    def __init__(self, settings: Settings, cache: Cache, progress: Progress) -> None:
        self._settings, self._cache, self._progress = settings, cache, progress
        self.http = Http(settings)
        self.indexes = Indexes(settings, cache, progress, self.http)
        self.conda_forge = CondaForge(settings, cache, progress)
        self._use = ExitStack()

    def __enter__(self) -> Self:
        self._use.enter_context(self._cache.in_use())
        self._use.callback(self.http.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._use.close()

    @property
    def allows_unhashed(self) -> bool:
        return self._settings.allow_unhashed

    def with_hash(self, artifact: Artifact) -> tuple[Artifact, str]:
        """The artifact with its sha256 known, and that hash. A local file is hashed now."""
        sha256 = artifact.sha256 or self._find_sha256(artifact)
        if sha256:
            return replace(artifact, sha256=sha256), sha256
        if not (artifact.hashed_on_first_use or self._settings.allow_unhashed):
            raise DownloadFailed(
                f"{artifact.file} is listed with no sha256, so its download could not be checked.",
                "Pass --allow-unhashed to trust it on first use, pin it under `files` in a recipe, "
                "or download it and name its folder with --find-links.",
            )
        sha256 = self._hash_once(artifact, FIRST_USES, _first_use_key(artifact))
        return replace(artifact, sha256=sha256, hashed_on_first_use=True), sha256

    def fetch(self, artifact: Artifact) -> Path:
        """The file in the cache, under its own name and checked against its hash."""
        artifact, sha256 = self.with_hash(artifact)
        with self._cache.lock(sha256):
            path = self._cache.find(sha256, artifact.file)
            if path:
                return path
            partial = self._cache.folder("partial") / sha256[:32]
            try:
                self._get(artifact, f"sha256={sha256}", partial)
            except _WrongHash as error:
                if artifact.hashed_on_first_use:
                    raise self._changed_since_first_use(artifact, error) from error
                raise
            return self._cache.store(partial, sha256, artifact.file)

    def located(self, artifact: Artifact) -> Artifact:
        """With its URLs, if it has none and an index lists it. If not, the cache may have it."""
        if artifact.urls:
            return artifact
        with suppress(DownloadFailed, ValueError):
            listed = self._look_up(artifact)
            return replace(artifact, urls=listed.urls, public_urls=listed.public_urls)
        return artifact

    def fetch_all(self, artifacts: Sequence[Artifact]) -> list[Path]:
        return in_parallel(self.fetch, artifacts)

    def open_remote(self, artifact: Artifact) -> IO[bytes]:
        """A seekable stream that fetches only what is read, or the whole file if it must.

        Parts cannot be checked against the file's hash, so they are for looking, not building.
        """
        remote = artifact.urls and not local_path(self._settings.mirrored(artifact.urls[0]))
        cached = artifact.sha256 and self._cache.holds(artifact.sha256, artifact.file)
        if remote and not (cached or self._settings.offline):
            try:
                return cast(IO[bytes], _RemoteFile(self.http, artifact.urls[0]))
            except DownloadFailed as error:
                if isinstance(error, Unreachable) and len(artifact.urls) == 1:
                    raise
        return self.fetch(artifact).open("rb")

    def _find_sha256(self, artifact: Artifact) -> str | None:
        """If its index gives only another hash, the file is downloaded and checked against that."""
        if artifact.other_hash:
            return self._hash_once(artifact, "hashes", key_of(artifact.other_hash))
        for url in artifact.urls:
            path = local_path(url)
            if path and path.is_file():
                return sha256_of(path)
        return None

    def _hash_once(self, artifact: Artifact, section: str, key: str) -> str:
        """Download the file to learn its sha256, unless the cache remembers that."""
        with self._cache.lock(key):
            remembered = self._cache.recall(section, key)
            if remembered:
                return str(remembered)
            partial = self._cache.folder("partial") / key
            if not artifact.other_hash:  # A part from an earlier run could be of other bytes.
                partial.unlink(missing_ok=True)
            self._get(artifact, artifact.other_hash, partial)
            sha256 = sha256_of(partial)
            self._cache.store(partial, sha256, artifact.file)
            self._cache.remember(section, key, sha256)
            return sha256

    def _changed_since_first_use(self, artifact: Artifact, error: DownloadFailed) -> DownloadFailed:
        record = self._cache.root / FIRST_USES / f"{_first_use_key(artifact)}.json"
        return DownloadFailed(
            f"{artifact.file} has changed since its first use, and is refused. {error.message}",
            f"Find out why from whoever publishes it. To trust the new file, delete {record} "
            "and run the command again. In a project, run `jaxbuild lock --upgrade`.",
        )

    def _get(self, artifact: Artifact, expected: str | None, partial: Path) -> None:
        """Fill `partial` from the first URL that gives the `expected` hash, such as sha256=..."""
        urls = artifact.urls or self._look_up(artifact).urls
        for url in urls[:-1]:
            try:
                return self._get_from(url, artifact.file, expected, partial)
            except DownloadFailed as error:
                self._progress.warn(f"{error.message} Trying another URL.")
        return self._get_from(urls[-1], artifact.file, expected, partial)

    def _get_from(self, url: str, file: str, expected: str | None, partial: Path) -> None:
        source = local_path(self._settings.mirrored(url))
        if source:
            _copy_local(source, expected, partial)
        else:
            with self._progress.task(f"Downloading {file}", "bytes") as advance:
                _download(self.http, url, expected, partial, advance)

    def _look_up(self, artifact: Artifact) -> Artifact:
        try:
            project = artifact.project
        except ValueError as error:
            raise DownloadFailed(
                f"{artifact.file} is not the name of a wheel or an sdist, so no index has it.",
                "Fix the name, or give its `url` in the recipe.",
            ) from error
        failures = []
        searches: list[list[str] | None] = [None]  # The user's own indexes come first.
        searches += [[index] for index in artifact.indexes]
        for indexes in searches:
            try:
                for listed in self.indexes.files(project, indexes):
                    if listed.file == artifact.file:
                        return listed
            except DownloadFailed as error:
                failures.append(error)
        if failures:
            raise failures[0]
        raise DownloadFailed(
            f"No index has {artifact.file}; it may have been deleted.",
            "Name an archive that has it with --index-url, or its folder with --find-links.",
        )


def _first_use_key(artifact: Artifact) -> str:
    """By the URL that was asked for, so that a mirror must serve the same bytes."""
    return key_of(artifact.file, [public_url(url) for url in artifact.urls[:1]])


def _copy_local(source: Path, expected: str | None, partial: Path) -> None:
    if not source.is_file():
        raise DownloadFailed(f"{source} is not there.", "Check the path.")
    shutil.copyfile(source, partial)
    _check(partial, expected, source.as_uri())


def _download(http: Http, url: str, expected: str | None, partial: Path, advance: Advance) -> None:
    """Complete the file `partial`, so that it has this hash. A wrong file is deleted."""

    def headers() -> dict[str, str]:
        size = partial.stat().st_size if partial.exists() else 0
        fields = {"Accept-Encoding": "identity"}
        if size:
            fields["Range"] = f"bytes={size}-"
        return fields

    def read(response: requests.Response) -> bool:
        """Returns whether any bytes from before were kept."""
        partial.touch()
        if response.status_code != 416:  # With that, what is there is whole, or too long.
            _receive(http, response, partial, advance)
        return response.status_code in (206, 416)

    was_resumed = http.get(url, read, headers)
    if was_resumed and expected and _hash_like(expected, partial) != expected:
        # The part from before may be wrong, so the server gets one clean try.
        partial.unlink()
        http.get(url, read, headers)
    _check(partial, expected, url)


def _receive(http: Http, response: requests.Response, partial: Path, advance: Advance) -> None:
    mode = "ab" if response.status_code == 206 else "wb"
    # TLS gives 16 kB at a time, and after each system call this thread waits for the GIL.
    with partial.open(mode, buffering=_CHUNK) as stream:
        size = stream.tell()
        length = response.headers.get("Content-Length", "")
        total = size + int(length) if length.isdecimal() else None
        # Not decoded: some servers call a .tar.gz gzip-encoded, and its hash is of the raw bytes.
        while chunk := response.raw.read1(_CHUNK, decode_content=False):
            http.check_open()
            size += stream.write(chunk)
            advance(size, total)
            if size > _LARGEST:
                break


def _hash_like(expected: str, path: Path) -> str:
    """The file's hash, of the same kind and in the same form as `expected`."""
    kind = expected.partition("=")[0]
    with path.open("rb") as stream:
        return f"{kind}={hashlib.file_digest(stream, kind).hexdigest()}"


def _is_whole_tar(path: Path) -> bool:
    with suppress(tarfile.TarError, EOFError, OSError, zlib.error), tarfile.open(path) as archive:
        return bool(archive.getmembers())
    return False


def _check(partial: Path, expected: str | None, url: str) -> None:
    if not expected:  # A login page or half a file must not become the trusted bytes.
        if zipfile.is_zipfile(partial) or _is_whole_tar(partial):
            return
        partial.unlink()
        raise DownloadFailed(
            f"{local_path(url) or public_url(url)} is not a wheel or an sdist, or is cut short.",
            "The server may have sent a login page. Open the URL in a browser to see.",
        )
    found = _hash_like(expected, partial)
    if found == expected:
        return
    with partial.open("rb") as stream:
        start = stream.read(512).lstrip().lower()
    partial.unlink()
    kind, _, digest = found.partition("=")
    wanted = expected.partition("=")[2]
    message = f"{local_path(url) or public_url(url)} has the {kind} {digest}, not {wanted}."
    if start.startswith((b"<!doctype html", b"<html")):
        raise DownloadFailed(
            f"{message} The server sent a web page in its place.",
            "That is often a login page: log in to the proxy or the index, and run it again.",
        )
    raise _WrongHash(
        message,
        "Nothing was cached. Get the original from a mirror (JAXBUILD_MIRRORS, --find-links), "
        "or pin a source archive by its git commit.",
    )


class _RemoteFile(io.RawIOBase):
    """A seekable file. It starts by fetching its end, where a zip has its directory."""

    def __init__(self, http: Http, url: str) -> None:
        self._http = http
        self._url = url
        self._position = 0
        self._blocks: list[tuple[int, bytes]] = []
        self._size = self._fetch(f"-{_BLOCK}")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("negative seek position")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        start, end = self._position, min(self._position + len(view), self._size)
        if start >= end:
            return 0
        data = self._from_memory(start, end)
        if data is None:
            block_end = min(max(end, start + _BLOCK), self._size)
            self._fetch(f"{start}-{block_end - 1}")
            data = self._from_memory(start, end)
        if data is None:
            raise self._no_ranges()
        view[: len(data)] = data
        self._position = end
        return len(data)

    def _from_memory(self, start: int, end: int) -> bytes | None:
        for offset, block in self._blocks:
            if offset <= start and end <= offset + len(block):
                return block[start - offset : end - offset]
        return None

    def _fetch(self, span: str) -> int:
        """Hold these bytes, and return the size of the whole file."""

        def read(response: requests.Response) -> int:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if response.status_code != 206 or not sent:
                raise self._no_ranges()
            self._blocks = [*self._blocks[-7:], (int(sent[1]), response.content)]
            return int(sent[2])

        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        return self._http.get(self._url, read, lambda: headers)

    def _no_ranges(self) -> DownloadFailed:
        return DownloadFailed(
            f"{public_url(self._url)} cannot be read in parts.", "Run the command again."
        )
