"""The child process of `conda_forge.py`, which asks conda-forge through py-rattler.

It reads its order from the environment, and writes ./answer.json.
"""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.networking import RetryMiddleware

# What a foreign system is taken to offer, and the name under which packages ask for its version.
_FOREIGN = {
    "linux": {"__unix": "0", "__linux": "5.10", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "11.0"},
    "win": {"__win": "10"},
}
_SYSTEMS = {"linux": "__glibc", "osx": "__osx"}
_PYTHON = {"python", "python_abi"}


class _Worker:
    def __init__(self, order: dict[str, Any]) -> None:
        url = rattler.Channel("conda-forge").base_url
        for start, replacement in order["mirrors"]:
            if url.startswith(start):
                url = replacement + url.removeprefix(start)
                break
        self._channels = [rattler.Channel(url)]
        self._subdir = rattler.Subdir(order["subdir"])
        self._subdirs = [self._subdir, rattler.Subdir("noarch")]
        self._client = rattler.Client([RetryMiddleware()], timeout=max(int(order["timeout"]), 120))
        self._gateway = rattler.Gateway(Path("repodata").resolve(), client=self._client)

    async def install(self, specs: Sequence[str], system: str | None, prefix: str) -> None:
        """Install into ./prefix what will be moved to `prefix`."""
        await rattler.install(
            await self._solve(specs, system),
            Path("prefix").resolve(),
            cache_dir=Path("packages").resolve(),
            platform=self._subdir,
            execute_link_scripts=False,
            show_progress=False,
            client=self._client,
            alternative_target_prefix=prefix,
        )

    async def builds(self, name: str) -> list[dict[str, object]]:
        return [_describe(record) for record in await self._query(name) if record.sha256]

    async def libraries(
        self, attempts: Sequence[tuple[Sequence[str], str]], until: float
    ) -> tuple[int, list[dict[str, object]]]:
        errors = []
        for number, (depends, system) in enumerate(attempts):
            specs = [spec for spec in depends if not await self._is_for_pip(spec)]
            try:
                records = await self._solve(specs, system, datetime.fromtimestamp(until, UTC))
            except SolverError as error:
                errors.append(error)
            else:
                return number, [_describe(record) for record in records]
        raise errors[-1]

    async def _is_for_pip(self, spec: str) -> bool:
        """Whether it is Python itself or a Python package, which a wheel does not bundle."""
        name = _name(spec)
        records = await self._query(name)
        if name in _PYTHON:
            return True
        for record in records:
            if any(_name(dependency) in _PYTHON for dependency in record.depends):
                return True
        return False

    async def _query(self, name: str) -> list[rattler.RepoDataRecord]:
        found = await self._gateway.query(self._channels, self._subdirs, [name], recursive=False)
        return list(chain.from_iterable(found))

    async def _solve(
        self, specs: Sequence[str], system: str | None, until: datetime | None = None
    ) -> list[rattler.RepoDataRecord]:
        return await rattler.solve(
            self._channels,
            # Old packages write their dependencies in forms that a strict parser refuses.
            [rattler.MatchSpec(spec, strict=False) for spec in specs],
            gateway=self._gateway,
            platforms=self._subdirs,
            virtual_packages=self._virtual_packages(system),
            exclude_newer=until,
            timestamp_policy="allow-missing",
        )

    def _virtual_packages(self, system: str | None) -> list[rattler.GenericVirtualPackage]:
        """`system` is a version of glibc or macOS, in place of this machine's."""
        if not system and self._subdir == rattler.Subdir.current():
            return [package.into_generic() for package in rattler.VirtualPackage.detect()]
        family = str(self._subdir).partition("-")[0]
        offered = dict(_FOREIGN[family])
        if system:
            offered[_SYSTEMS[family]] = system
        return [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in offered.items()
        ]


def _name(spec: str) -> str:
    return str(rattler.MatchSpec(spec).name.normalized)


def _describe(record: rattler.RepoDataRecord) -> dict[str, object]:
    return {
        "file": record.file_name,
        "sha256": record.sha256.hex() if record.sha256 else None,
        "subdir": record.subdir,
        "version": str(record.version),
        "build": str(record.build),
        "build_number": record.build_number,
        "timestamp": record.timestamp.timestamp() if record.timestamp else 0,
        "license": record.license or "",
        "depends": record.depends,
    }


def _main() -> int:
    order = json.loads(os.environ["JAXBUILD_CONDA"])
    try:
        action = getattr(_Worker(order), order["action"])
        answer = asyncio.run(action(**order["arguments"]))
    except Exception as error:
        sys.stderr.write(f"{error}\n")
        sys.stderr.flush()
        return int(order["unsolvable"]) if isinstance(error, SolverError) else 1
    Path("answer.json").write_text(json.dumps(answer), encoding="utf-8")
    return 0


if __name__ == "__main__":
    # rattler's threads may still be running, and can crash an orderly shutdown.
    os._exit(_main())
