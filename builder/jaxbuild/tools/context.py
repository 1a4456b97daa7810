"""What one command works with. It is made once, and passed to the steps of the command."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import Settings, read_settings
from jaxbuild.tools.venvs import Installer


@dataclass(frozen=True)
class Context:
    settings: Settings
    cache: Cache
    fetcher: Fetcher
    host: Host
    progress: Progress
    installer: Installer

    @classmethod
    def of(cls, fetcher: Fetcher, settings: Settings, cache: Cache, progress: Progress) -> Self:
        installer = Installer(fetcher, settings, cache, progress)
        return cls(settings, cache, fetcher, Host.current(), progress, installer)


@contextmanager
def open_context(
    progress: Progress,
    index_url: str | None,
    find_links: Sequence[str],
    offline: bool,
    allow_unhashed: bool = False,
) -> Iterator[Context]:
    """With this user's settings and cache, and these options on top."""
    settings = read_settings(os.environ, index_url, find_links, offline, allow_unhashed)
    cache = Cache.locate(os.environ)
    with Fetcher(settings, cache, progress) as fetcher:
        yield Context.of(fetcher, settings, cache, progress)
