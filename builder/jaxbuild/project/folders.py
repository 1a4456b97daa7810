"""The files that a script can read in its folder."""

import os
from collections.abc import Iterator
from pathlib import Path

# A folder that holds one of these is an environment, a cache, a set, a kit or an index.
_MARKERS = (
    *("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"),
    *("uv-project.toml", "failed-report.json", "kit.json", "jaxbuild-index.json"),
)


def files_below(top: Path) -> Iterator[Path]:
    """At any depth, also through links. It passes over folders that tools write."""
    seen = {top.resolve()}
    for place, folders, files in os.walk(top, followlinks=True):
        for name in sorted(folders):
            folder = Path(place, name)
            if folder.resolve() in seen or _is_generated(folder):
                folders.remove(name)
            seen.add(folder.resolve())
        folders.sort()
        for name in sorted(files):
            if os.path.isfile(Path(place, name)):  # noqa: PTH113 (it never raises)
                yield Path(place, name)


def _is_generated(folder: Path) -> bool:
    if folder.name.startswith((".", "__pycache__")):
        return True
    return any(os.path.exists(folder / name) for name in _MARKERS)  # noqa: PTH110 (as above)
