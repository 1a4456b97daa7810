"""A file that can be fetched."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from jaxbuild.formats.catalog.recipes import PublishedFile
from jaxbuild.formats.privacy import is_public
from jaxbuild.support.files import sha256_of


@dataclass(frozen=True)
class Artifact:
    file: str
    sha256: str | None
    """None if its index gives none. `Fetcher.with_hash` then finds it, if that is safe."""
    urls: tuple[str, ...] = field(default=(), repr=False)
    """Tried in turn. If there are none, the file is looked up on the index by its name."""
    indexes: tuple[str, ...] = field(default=(), repr=False)
    """Where else to look it up."""
    requires_python: str | None = None
    yanked: str | None = None
    """The reason, which may be empty, if it is yanked."""
    has_metadata: bool = False
    """Whether the index serves its METADATA apart (PEP 658)."""
    other_hash: str | None = None
    """Such as `sha512=...`, if its index gives no sha256."""
    uploaded: str | None = None
    """The day, such as 2025-06-17, if its index says."""
    hashed_on_first_use: bool = False
    """Nobody has published a hash of it, so `sha256` is that of its first download."""
    public_urls: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """Those of `urls` that a public index listed. Its files may be on any host."""

    @classmethod
    def local(cls, path: Path) -> Self:
        return cls(path.name, sha256_of(path), (path.resolve().as_uri(),))

    @classmethod
    def pinned(cls, pin: PublishedFile, indexes: tuple[str, ...] = ()) -> Self:
        urls = (pin.url,) if pin.url else ()
        return cls(pin.file, pin.sha256, urls, indexes, hashed_on_first_use=not pin.sha256)

    @property
    def is_unhashed(self) -> bool:
        """Whether it must be downloaded with nothing to check it against."""
        return not (self.sha256 or self.other_hash or any(map(local_path, self.urls)))

    def is_public_at(self, url: str) -> bool:
        """Whether one of its URLs may be published. A signed one never may."""
        return "?" not in url and (url in self.public_urls or is_public(url))

    def is_of(self, project: str) -> bool:
        try:
            return self.project == project
        except ValueError:
            return False

    @property
    def is_wheel(self) -> bool:
        return self.file.endswith(".whl")

    @cached_property
    def _parsed(self) -> tuple[str, Version, BuildTag, frozenset[Tag]]:
        if self.is_wheel:
            return parse_wheel_filename(self.file)
        return *parse_sdist_filename(self.file), (), frozenset()

    @property
    def project(self) -> str:
        """This and the next three raise ValueError unless the file is a wheel or an sdist."""
        return self._parsed[0]

    @property
    def version(self) -> Version:
        return self._parsed[1]

    @property
    def build(self) -> BuildTag:
        return self._parsed[2]

    @property
    def tags(self) -> frozenset[Tag]:
        return self._parsed[3]


def local_path(url: str) -> Path | None:
    """The path that a file: address names, or None for any other address."""
    if not url.startswith("file:"):
        return None
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(url2pathname(share + parts.path))
