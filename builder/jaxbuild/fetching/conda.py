"""Environments from conda-forge, for any platform, made once and kept in the cache."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from jaxbuild.errors import DownloadFailed, MachineLacks
from jaxbuild.fetching.cache import key_of, mark_used, remove
from jaxbuild.fetching.fetcher import Fetcher
from jaxbuild.fetching.seals import is_intact, seal
from jaxbuild.fetching.settings import Settings
from jaxbuild.support import processes
from jaxbuild.support.host import Host

_UNSOLVABLE = 3


def subdir_of(system: str, arch: str) -> str:
    """conda's name for a system and an architecture, such as win-64."""
    arm = "aarch64" if system == "linux" else "arm64"
    machine = {"x86_64": "64", "aarch64": arm}.get(arch, arch)
    return f"{'osx' if system == 'mac' else system}-{machine}"


def network_variables(settings: Settings) -> dict[str, str]:
    """The user's proxy and certificates, as the variables that uv and rattler read."""
    variables: dict[str, str] = {}
    if settings.proxy:
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        variables |= dict.fromkeys(names, settings.proxy)
    bundles = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    if cert := settings.cert or next(filter(None, bundles), None):
        name = "SSL_CERT_DIR" if Path(cert).is_dir() else "SSL_CERT_FILE"
        variables[name] = str(Path(cert).resolve())
    if settings.client_cert:
        variables["SSL_CLIENT_CERT"] = str(Path(settings.client_cert).resolve())
    return variables


def conda_environment(fetcher: Fetcher, specs: Sequence[str], subdir: str | None = None) -> Path:
    """The prefix of an environment that holds `specs`, by default for this machine."""
    host = Host.current()
    subdir = subdir or subdir_of(host.os, host.arch)
    # Packages embed their prefix, so a cache that has moved needs a new environment.
    key = key_of(sorted(specs), subdir, str(fetcher.cache.root))[:16]
    prefix = fetcher.cache.folder("conda") / key
    with fetcher.cache.lock(str(prefix)):
        if not is_intact(prefix):
            _create(fetcher, specs, subdir, prefix)
        mark_used(prefix)
    return prefix


def _create(fetcher: Fetcher, specs: Sequence[str], subdir: str, prefix: Path) -> None:
    what = f"{specs[0]} for {subdir}"
    if fetcher.settings.offline:
        raise DownloadFailed(
            f"{what} is not in the cache.", "Run the same command once without --offline."
        )
    with fetcher.cache.scratch() as scratch, fetcher.progress.task(f"Fetching {what}"):
        # The order is in the environment, since a mirror's address may hold a password.
        order = {
            "specs": list(specs),
            "subdir": subdir,
            "prefix": str(prefix),
            "mirrors": fetcher.settings.mirrors,
            "timeout": fetcher.settings.timeout,
            "unsolvable": _UNSOLVABLE,
        }
        # rattler takes its proxy and certificates only from its process's environment.
        finished = processes.run(
            [sys.executable, "-P", Path(__file__).with_name("conda_worker.py")],
            cwd=scratch,
            env={
                **os.environ,
                **network_variables(fetcher.settings),
                "JAXBUILD_CONDA": json.dumps(order),
            },
        )
        reason = " ".join(finished.tail.split())[-400:]
        if finished.returncode == _UNSOLVABLE:
            raise MachineLacks(
                f"conda-forge has no {what}: {reason}", "Install it yourself, and put it on PATH."
            )
        if not finished.ok:
            raise DownloadFailed(
                f"Cannot fetch {what} from conda-forge: {reason}",
                "Check the network and the proxy; JAXBUILD_MIRRORS can name a mirror.",
            )
        seal(scratch / "prefix")
        remove(prefix)
        (scratch / "prefix").rename(prefix)
