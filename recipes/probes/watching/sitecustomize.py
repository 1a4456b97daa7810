"""Record which of the user's files a check reads, also in the Python processes that it starts.

JAXBUILD_CHECK is the folder that holds the check's files. Each line in the file JAXBUILD_READS is
a path from that folder, `../NAME` for something near that folder, or `/NAME` for any other file.
The line `//` says that code has run which can open files without Python's knowledge.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

_SYSTEM = (
    *("/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/System", "/Library"),
    *("/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/share"),
)
_OPENS = ("open", "cpython.run_file", "sqlite3.connect")
_LISTS = ("os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system", "os.startfile")
# Their compiled code leaves it to Python to open the user's files.
_WATCHED_PACKAGES = ("jax", "ml_dtypes", "numpy", "scipy")


class Reads:
    """An audit hook. It writes at once, because the script may crash later."""

    def __init__(self, libraries: list[str]) -> None:
        self._root = Path(os.environ["JAXBUILD_CHECK"])
        self._started = float(os.environ["JAXBUILD_STARTED"])
        self._log = os.open(os.environ["JAXBUILD_READS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._seen: set[str] = set()
        above = self._root.parents
        self._home = Path(os.path.expanduser("~"))  # noqa: PTH111 (it never raises)
        temporary = [Path(os.environ[name]) for name in ("TMPDIR", "TEMP") if name in os.environ]
        # Libraries look for their own files in these, so that says nothing about the script.
        shared = {self._home, *self._home.parents, Path("/"), Path("/tmp"), *temporary}
        self._near = set(list(above)[:3]) - shared
        working = Path(os.environ["JAXBUILD_READS"]).with_suffix("")
        self._scratch = {working, self._home, *temporary} - set(above)
        folders = {Path(place) for place in (sys.prefix, sys.base_prefix, *libraries, *_SYSTEM)}
        self._not_the_users = folders - {self._root, *above}

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _OPENS or event in _LISTS:
            with suppress(OSError, ValueError):  # An error here would be raised in the script.
                self._consider(event, arguments)
        elif _runs_unwatched_code(event, arguments):
            self._write("//")

    def _consider(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        name = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 (it keeps links)
        if event in _LISTS and name in map(os.path.abspath, sys.path):
            return  # An import, which then opens what it finds.
        if event == "open" and arguments[2] & (os.O_TRUNC | os.O_APPEND | os.O_CREAT):
            return
        if name not in self._seen:
            self._seen.add(name)
            self._note(_source_of(Path(name)))

    def _note(self, path: Path) -> None:
        if not self._not_the_users.isdisjoint([path, *path.parents]) or self._is_new(path):
            return
        is_file = os.path.isfile(path)  # noqa: PTH113 (it never raises)
        is_inside = self._root in (path, *path.parents)
        is_hidden = any(
            part.startswith(".") and part not in self._root.parts for part in path.parts
        )
        if is_hidden and (self._root == self._home or not is_inside):
            return  # A library's own cache or settings.
        if is_inside and is_file:
            self._write(path.relative_to(self._root).as_posix())
        elif not is_inside and self._is_near(path):
            self._write(f"../{path.name}")
        elif is_file:
            self._write(f"/{path.name}")

    def _is_near(self, path: Path) -> bool:
        """Whether the script may have named it from its own place. It need not exist."""
        places = {path, *path.parents}
        return places.isdisjoint(self._scratch) and not places.isdisjoint(self._near)

    def _is_new(self, path: Path) -> bool:
        """Whether the check has made it itself."""
        with suppress(OSError, ValueError):
            return path not in self._near and path.stat().st_ctime >= self._started
        return False

    def _write(self, name: str) -> None:
        os.write(self._log, name.encode(errors="replace") + b"\n")


def _runs_unwatched_code(event: str, arguments: tuple[Any, ...]) -> bool:
    if event in _STARTS_A_PROGRAM:
        return str(arguments[0]) != sys.executable
    if event == "ctypes.dlopen":
        return arguments[0] is not None
    if event != "import" or arguments[1] is None:  # Only a compiled module comes with its file.
        return False
    module, file = arguments[:2]
    is_standard = file.startswith(sys.base_prefix) and "-packages" not in file
    return not (is_standard or module.startswith(_WATCHED_PACKAGES))


def _source_of(path: Path) -> Path:
    if path.suffix != ".pyc":
        return path
    try:
        return Path(source_from_cache(str(path)))
    except ValueError:  # pytest's own bytecode.
        source = path.parent.parent / (path.name.partition(".")[0] + ".py")
        return source if path.parent.name == "__pycache__" else Path(os.devnull)


def _load_the_hidden_one() -> None:
    """The environment may have a module of this name too."""
    ours = sys.modules.pop(__name__)
    sys.path[:] = [place for place in sys.path if Path(place) != Path(__file__).parent]
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _load_the_hidden_one()
    with suppress(KeyError, OSError):  # The script has started this process with other variables.
        _libraries = os.environ["JAXBUILD_LIBRARIES"].split(os.pathsep)
        sys.addaudithook(Reads(_libraries))
