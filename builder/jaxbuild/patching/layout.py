"""A wheel's files by the paths at which they install.

Windows jaxlib keeps its package in `jaxlib-<version>.data/purelib/`, and no other platform's
does. One edit has to fit them all.
"""

import re
from collections.abc import Collection

from jaxbuild.patching.drafts import Draft
from jaxbuild.support.trees import Tree

_LIBRARY = re.compile(r"^[^/]+\.data/(purelib|platlib)/")


def installed_path(path: str) -> str:
    return _LIBRARY.sub("", path)


class Installed:
    def __init__(self, wheel: Tree) -> None:
        self._wheel = Draft(wheel)
        self._stored = {installed_path(path): path for path in wheel.paths()}

    def paths(self) -> Collection[str]:
        return self._stored.keys()

    def read(self, path: str) -> bytes:
        return self._wheel.read(self._stored[path])

    def is_executable(self, path: str) -> bool | None:
        return self._wheel.is_executable(self._stored[path])

    def stored_path(self, path: str) -> str:
        """Where the wheel keeps a file. A new one goes with the rest of its package."""
        if path in self._stored:
            return self._stored[path]
        package = path.partition("/")[0] + "/"
        siblings = (s.removesuffix(p) for p, s in self._stored.items() if p.startswith(package))
        return next(siblings, "") + path
