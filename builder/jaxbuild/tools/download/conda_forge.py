"""Listing, solving and installing conda-forge's packages. The user needs no conda."""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from jaxbuild.formats.catalog.conda_table import PackageFile, Subdir
from jaxbuild.formats.catalog.fields import Model, Sha256
from jaxbuild.support.disks import says_no_room
from jaxbuild.support.errors import DownloadFailed, MachineLacks
from jaxbuild.support.files import key_of
from jaxbuild.support.host import Python
from jaxbuild.support.progress import Progress
from jaxbuild.tools import processes
from jaxbuild.tools.cache import Cache, disk_is_full
from jaxbuild.tools.download.settings import Settings, network_variables

_UNSOLVABLE = 3
_FRESH_FOR = 60 * 60
_PYTHON_ABI = re.compile(r"python_abi .* \*_(cp\d+t?)$")
_SYSTEM = re.compile(r"__(?:glibc|osx) >=(\d+(?:\.\d+)?)")


def subdir_of(system: str, arch: str) -> str:
    """conda's name for a system and an architecture, such as win-64."""
    arm = "aarch64" if system == "linux" else "arm64"
    machine = {"x86_64": "64", "aarch64": arm}.get(arch, arch)
    family = "osx" if system == "mac" else system
    return f"{family}-{machine}"


class Unsolvable(MachineLacks):
    """conda-forge has no packages that fit together."""

    def __init__(self, what: str, reason: str) -> None:
        super().__init__(
            f"conda-forge has no {what}: {reason}", "Install it yourself, and put it on PATH."
        )
        self.reason = reason


class PackageRecord(Model):
    """What the channel says of one package."""

    file: PackageFile
    sha256: Sha256
    subdir: Subdir
    version: str
    build: str
    build_number: int
    timestamp: float
    license: str
    depends: tuple[str, ...]

    @property
    def release(self) -> Version | None:
        try:
            return Version(self.version)
        except InvalidVersion:
            return None

    def is_for(self, python: Python) -> bool:
        return python.abi in self._needs(_PYTHON_ABI)

    def runs_on(self, system: str) -> bool:
        """`system` is a version of glibc or macOS."""
        return all(Version(needed) <= Version(system) for needed in self._needs(_SYSTEM))

    def _needs(self, pattern: re.Pattern[str]) -> list[str]:
        matches = [pattern.match(dependency) for dependency in self.depends]
        return [match[1] for match in matches if match]


class CondaForge:
    """Each method has a namesake in conda_worker.py, which does the work in a child process."""

    def __init__(self, settings: Settings, cache: Cache, progress: Progress) -> None:
        self._settings, self._cache, self._progress = settings, cache, progress
        self._listed: dict[str, list[PackageRecord]] = {}

    def builds(self, name: str, subdir: str) -> list[PackageRecord]:
        key = key_of(name, subdir, self._settings.mirrors)
        if key not in self._listed:
            what = f"the builds of {name}"
            rows = self._recall_or_ask(key, _FRESH_FOR, "builds", subdir, what, name=name)
            self._listed[key] = [PackageRecord.model_validate(row) for row in rows]
        return self._listed[key]

    def libraries(
        self, attempts: Sequence[tuple[PackageRecord, str]], until: float
    ) -> tuple[int, list[PackageRecord]]:
        """Which is the first attempt that can be solved, and the libraries that it needs.

        An attempt is a build and a version of glibc or macOS. Packages that appeared after `until`
        are ignored, so the answer does not go stale.
        """
        build = attempts[0][0]
        needs = [(record.depends, system) for record, system in attempts]
        key = key_of(needs, until, build.subdir, self._settings.mirrors)
        what = f"the libraries for {build.file}"
        number, rows = self._recall_or_ask(
            key, float("inf"), "libraries", build.subdir, what, attempts=needs, until=until
        )
        return number, [PackageRecord.model_validate(row) for row in rows]

    def install(
        self, specs: Sequence[str], subdir: str, glibc: str | None, prefix: Path, scratch: Path
    ) -> Path:
        """Install in `scratch`, and return a folder that works once it is renamed to `prefix`."""
        arguments = {"specs": list(specs), "system": glibc, "prefix": str(prefix)}
        self._ask("install", subdir, f"{specs[0]} for {subdir}", scratch, arguments)
        return scratch / "prefix"

    def _recall_or_ask(
        self, key: str, seconds: float, action: str, subdir: str, what: str, **arguments: object
    ) -> Any:
        with self._cache.lock(key):
            stored = self._cache.recall("listings", key)
            if stored:
                asked_at, answer = stored
                if self._settings.offline or time.time() < asked_at + seconds:
                    return answer
            with self._cache.scratch() as scratch, self._progress.task(f"Looking up {what}"):
                asked_at = time.time()
                answer = self._ask(action, subdir, what, scratch, arguments)
            self._cache.remember("listings", key, (asked_at, answer))
            return answer

    def _ask(self, action: str, subdir: str, what: str, scratch: Path, arguments: object) -> Any:
        settings = self._settings
        if settings.offline:
            raise DownloadFailed(
                f"The cache does not have {what}.", "Run the same command once without --offline."
            )
        # The order is in the environment, since a mirror's URL may hold a password.
        order = {
            "action": action,
            "arguments": arguments,
            "subdir": subdir,
            "mirrors": settings.mirrors,
            "timeout": settings.timeout,
            "unsolvable": _UNSOLVABLE,
        }
        # rattler takes its proxy and certificates only from its process's environment.
        finished = processes.run(
            [sys.executable, "-P", Path(__file__).with_name("conda_worker.py")],
            cwd=scratch,
            env={**os.environ, **network_variables(settings), "JAXBUILD_CONDA": json.dumps(order)},
        )
        if finished.returncode == _UNSOLVABLE:
            raise Unsolvable(what, finished.last_words)
        if not finished.ok and says_no_room(finished.tail):
            raise disk_is_full(scratch, os.environ)
        if not finished.ok:
            raise DownloadFailed(
                f"Cannot fetch {what} from conda-forge: {finished.last_words}",
                "Check the network and the proxy; JAXBUILD_MIRRORS can name a mirror.",
            )
        return json.loads((scratch / "answer.json").read_bytes())
