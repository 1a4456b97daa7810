"""Whether a machine is fit to judge wheels. Each fault is raised as MachineLacks, with its cure.

Every kit has a copy of this module, so it needs only Python 3.8's standard library.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxbuild.errors import MachineLacks


@dataclass(frozen=True)
class Storage:
    """The folder in which jaxbuild makes environments and runs jobs."""

    root: Path
    moved_by: str
    """How the user moves it: words that "a folder on another disk" completes."""


def require_loadable(sites: Sequence[Path], storage: Storage) -> None:
    """Refuse an environment none of whose libraries can be loaded. Pure Python needs no more."""
    refusing = [site for site in sites if _is_noexec(site)]
    others = [site for site in sites if site not in refusing]
    blocked = [site for site in refusing if _has_library(site)]
    if blocked and not any(map(_has_library, others)):
        raise _noexec(blocked[0], storage)


def _is_noexec(folder: Path) -> bool:
    if sys.platform != "linux" or not folder.is_dir():
        return False
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


def _has_library(folder: Path) -> bool:
    return any(folder.rglob("*.so"))


def _noexec(site: Path, storage: Storage) -> MachineLacks:
    if storage.root in site.parents:
        folder, move = storage.root, storage.moved_by
    else:
        folder, move = site, "Make the environment in"
    return MachineLacks(
        f"Libraries cannot be loaded from {folder}, because its disk is mounted noexec.",
        f"{move} a folder on another disk.",
    )
