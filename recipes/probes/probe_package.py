"""Import the modules of the installed project that the first argument names.

Any other argument is an extra that the project must have.
"""

from __future__ import annotations

import importlib
import re
import sys
from importlib import metadata

_MODULE = re.compile(
    r"((?:[A-Za-z]\w*/)*[A-Za-z]\w*?)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))"
)
# Some projects install these by mistake.
_STRAYS = {"benchmarks", "build", "conftest", "docs", "examples", "setup", "test", "tests"}


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def modules_of(project: str) -> list[str]:
    """The one that is named like the project, or else all the outermost ones."""
    paths = (file.as_posix() for file in metadata.files(project) or ())
    found = {match[1].replace("/", ".") for match in map(_MODULE.fullmatch, paths) if match}
    named = [name for name in found if _normalized(name) == project]
    found = {name for name in found if name.partition(".")[0] not in _STRAYS}
    depth = min((name.count(".") for name in found), default=0)
    return sorted(named or [name for name in found if name.count(".") == depth])


if __name__ == "__main__":
    del sys.path[0]  # The names of the probes could hide a module.
    project, *extras = sys.argv[1:]
    del sys.argv[1:]
    offered = metadata.metadata(project).get_all("Provides-Extra") or []
    for extra in extras:
        if _normalized(extra) not in map(_normalized, offered):  # Installers only warn of this.
            sys.exit(f"{project} has no extra '{extra}'. It has: {', '.join(offered) or 'none'}")
    modules = modules_of(project)
    for module in modules:
        try:
            importlib.import_module(module)
        except SystemExit as error:
            raise ImportError(f"importing {module} ends the program") from error
    if not modules:  # Such as an editable install, or a package that only requires others.
        print("It is installed, but it lists no module to import.")
        sys.exit(77)
    print(f"imported {', '.join(modules)}")
