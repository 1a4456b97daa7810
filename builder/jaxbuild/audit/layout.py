"""Whether each member would be installed where it works."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from configparser import ConfigParser
from configparser import Error as ConfigError

from jaxbuild.audit.findings import Finding, some
from jaxbuild.patching.layout import installed_path
from jaxbuild.wheels.limits import MAX_HEADER_BYTES
from jaxbuild.wheels.reading import Wheel

_SCHEMES = ("purelib", "platlib", "headers", "scripts", "data")
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ](/|$)|(^|/)(con|prn|aux|nul|com[1-9]|lpt[1-9])([./]|$)', re.IGNORECASE
)
_MODULE_FILE = re.compile(r"(/__init__)?(\.[\w-]+)?\.(py|so|pyd)$")


def layout_findings(wheel: Wheel, programs: Collection[str]) -> list[Finding]:
    """`programs` are the members that need an executable bit."""
    paths = wheel.paths()
    own = tuple(f"{wheel.dist_info.removesuffix('.dist-info')}.data/{s}/" for s in _SCHEMES)
    counts = Counter(installed_path(path).lower() for path in paths)
    on_windows = any(tag.platform.startswith("win") for tag in wheel.tags)
    problems = {
        "would not be installed from its .data folder": [
            path for path in paths if re.match(r"[^/]+\.data/", path) and not path.startswith(own)
        ],
        "would be installed over one another": [
            path for path in paths if counts[installed_path(path).lower()] > 1
        ],
        "cannot be a name on Windows": [
            p for p in paths if on_windows and _NOT_ON_WINDOWS.search(p)
        ],
        "would be installed as a program that is not executable": [
            path
            for path in programs
            if not wheel.is_executable(path) and not path.startswith(own[3])
        ],
    }
    texts = [f"{some(found)} {problem}" for problem, found in problems.items() if found]
    return [Finding("layout", text) for text in (*texts, *_entry_point_problems(wheel))]


def _entry_point_problems(wheel: Wheel) -> Iterator[str]:
    """jax finds its plugins by entry point."""
    path = f"{wheel.dist_info}/entry_points.txt"
    if path not in wheel.paths():
        return
    groups = ConfigParser(delimiters="=", interpolation=None, strict=False)
    try:
        groups.read_string(wheel.read(path, MAX_HEADER_BYTES).decode())
    except (ConfigError, UnicodeDecodeError):
        yield "entry_points.txt cannot be read"
        return
    files = [installed_path(member) for member in wheel.paths()]
    modules = {_MODULE_FILE.sub("", file).replace("/", ".") for file in files}
    packages = {module.partition(".")[0] for module in modules}
    for group in groups.values():
        for name, value in group.items():
            module = re.split(r"[\s:\[]", value)[0]
            # One in another project's package is that project's to provide.
            if module not in modules and module.partition(".")[0] in packages:
                yield f"the entry point {name} names {module}, which the wheel lacks"
