"""Reading parts of a remote file by HTTP range requests."""

import io
import re
from typing import TYPE_CHECKING

from jaxbuild.errors import DownloadFailed
from jaxbuild.support.redaction import public_url

if TYPE_CHECKING:
    import requests
    from _typeshed import WriteableBuffer

    from jaxbuild.fetching.http import Http

_BLOCK = 1 << 17


class RemoteFile(io.RawIOBase):
    """A seekable file. It starts by fetching its end, where a zip has its directory."""

    def __init__(self, http: "Http", url: str) -> None:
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
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("negative seek position")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        start, end = self._position, min(self._position + len(view), self._size)
        if start >= end:
            return 0
        if (data := self._held(start, end)) is None:
            self._fetch(f"{start}-{min(max(end, start + _BLOCK), self._size) - 1}")
            if (data := self._held(start, end)) is None:
                raise self._no_ranges()
        view[: len(data)] = data
        self._position = end
        return len(data)

    def _held(self, start: int, end: int) -> bytes | None:
        for offset, block in self._blocks:
            if offset <= start and end <= offset + len(block):
                return block[start - offset : end - offset]
        return None

    def _fetch(self, span: str) -> int:
        """Hold these bytes, and return the size of the whole file."""

        def read(response: "requests.Response") -> int:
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
