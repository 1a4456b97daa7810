"""Whether a wheel is well formed: its metadata agrees, each file installs where it works, and
its binaries are for the system, architecture, C library and Python that its tags name.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from configparser import ConfigParser
from configparser import Error as ConfigError

from installer.utils import parse_entrypoints
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag

from jaxbuild.checking.audit.binaries import Binaries, Binary
from jaxbuild.checking.audit.elf import glibc_of, newest, too_new
from jaxbuild.checking.audit.findings import AuditIssue, is_requirement, tags_in, targets_of
from jaxbuild.support.wording import some
from jaxbuild.tools.compatibility import pythons_for
from jaxbuild.tools.patching.file_trees import installed_path
from jaxbuild.tools.wheels.limits import MAX_HEADER_BYTES
from jaxbuild.tools.wheels.wheel import Wheel, headers_of, requirements_in

_SCHEMES = ("purelib", "platlib", "headers", "scripts", "data")
_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ](/|$)|(^|/)(con|prn|aux|nul|com[1-9]|lpt[1-9])([./]|$)', re.IGNORECASE
)
_MODULE_FILE = re.compile(r"(/__init__)?(\.[\w-]+)?\.(py|so|pyd)$")
_SYSTEMS = {"linux": "Linux", "win": "Windows", "mac": "macOS"}
# In the name of an extension module, or of the Python library that it needs.
_ONE_PYTHON = re.compile(r"\.(?:cpython-|cp)(3\d+t?)m?-[\w-]+\.(?:so|pyd)$|^python(3\d+t?)\.dll$")


def layout_findings(wheel: Wheel, programs: Collection[str]) -> list[AuditIssue]:
    """`programs` are the members that need an executable bit."""
    problems = [*_path_problems(wheel, programs), *_entry_point_problems(wheel)]
    return [AuditIssue("layout", problem) for problem in problems]


def _path_problems(wheel: Wheel, programs: Collection[str]) -> Iterator[str]:
    paths = wheel.paths()
    data_folder = f"{wheel.dist_info.removesuffix('.dist-info')}.data"

    schemes = tuple(f"{data_folder}/{scheme}/" for scheme in _SCHEMES)
    in_data = [path for path in paths if re.match(r"[^/]+\.data/", path)]
    unused = [path for path in in_data if not path.startswith(schemes)]
    if unused:
        yield f"{some(unused)} would not be installed from its .data folder"

    counts = Counter(installed_path(path).lower() for path in paths)
    clashing = [path for path in paths if counts[installed_path(path).lower()] > 1]
    if clashing:
        yield f"{some(clashing)} would be installed over one another"

    if any(tag.platform.startswith("win") for tag in wheel.tags):
        forbidden = [path for path in paths if _NOT_ON_WINDOWS.search(path)]
        if forbidden:
            yield f"{some(forbidden)} cannot be a name on Windows"

    # An installer makes a script executable by itself.
    not_scripts = [path for path in programs if not path.startswith(f"{data_folder}/scripts/")]
    unrunnable = [path for path in not_scripts if not wheel.is_executable(path)]
    if unrunnable:
        yield f"{some(unrunnable)} would be installed as a program that is not executable"


def _entry_point_problems(wheel: Wheel) -> Iterator[str]:
    """jax finds its plugins by entry point."""
    path = f"{wheel.dist_info}/entry_points.txt"
    if path not in wheel.paths():
        return
    groups = ConfigParser(delimiters="=", interpolation=None, strict=False)
    try:
        text = wheel.read(path, MAX_HEADER_BYTES).decode()
        groups.read_string(text)
        list(parse_entrypoints(text))  # It reads only scripts, so it would not show the plugins.
    except AssertionError:
        yield "a script in entry_points.txt is not of the form module:function"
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


def metadata_findings(wheel: Wheel) -> list[AuditIssue]:
    problems = [*_label_problems(wheel), *_requirement_problems(wheel), *_format_problems(wheel)]
    return [AuditIssue("metadata", problem) for problem in problems]


def requires_python_of(wheel: Wheel) -> str | None:
    """None if it is not valid."""
    try:
        return str(SpecifierSet(headers_of(wheel.metadata).get("Requires-Python", "")))
    except InvalidSpecifier:
        return None


def _label_problems(wheel: Wheel) -> Iterator[str]:
    folder = wheel.dist_info.removesuffix(".dist-info").rpartition("-")[2]
    spellings = (str(wheel.version), wheel.path.name.split("-")[1])
    if wheel.mislabelled:
        yield (
            f"the file name says {wheel.version} and METADATA {wheel.metadata_version}, "
            "so pip discards it (`jaxbuild repack` mends this)"
        )
    elif folder not in spellings:
        yield f"the file name says {wheel.version}, but it holds {wheel.dist_info}"


def _requirement_problems(wheel: Wheel) -> Iterator[str]:
    for line in requirements_in(wheel.metadata):
        if not is_requirement(line):
            yield f"the requirement {line!r} is not valid"
    requires_python = requires_python_of(wheel)
    if requires_python is None:
        yield "Requires-Python is not valid"
    elif not pythons_for(wheel.tags, requires_python):
        bound = f" and Requires-Python ({requires_python})" if requires_python else ""
        yield f"no CPython meets its tags{bound}"


def _format_problems(wheel: Wheel) -> Iterator[str]:
    data = wheel.read(f"{wheel.dist_info}/WHEEL", MAX_HEADER_BYTES)
    if not headers_of(data).get("Wheel-Version", "").strip().startswith("1."):
        yield "WHEEL does not give a Wheel-Version of 1.x"
    stated = tags_in(data)
    if stated != wheel.tags:
        named = some(sorted(map(str, wheel.tags)))
        listed = some(sorted(map(str, stated))) or "nothing valid"
        yield f"the file name is tagged {named}, but WHEEL says {listed}"


def tag_findings(tags: Collection[Tag], binaries: Binaries) -> list[AuditIssue]:
    parts = defaultdict(list)
    for path, binary in binaries:
        parts[path].append(binary)
    culprits = defaultdict(list)
    for path in parts:
        for tag in sorted(tags, key=str):
            found = list(_platform_problems(tag.platform, parts[path]))
            found += _python_problems(tag, path, parts[path][0])
            for problem in found:
                culprits[problem].append(path)
    problems = [f"{problem} ({some(paths)})" for problem, paths in culprits.items()]
    linux = [(path, binary) for path, binary in binaries if binary.os == "linux"]
    if linux:
        for platform in sorted({tag.platform for tag in tags}):
            problems += _libc_problems(platform, linux)
    return [AuditIssue("tags", problem) for problem in problems]


def _platform_problems(platform: str, parts: list[Binary]) -> Iterator[str]:
    targets = targets_of(platform)
    fitting = [part for part in parts if (part.os, part.arch) in targets]
    if fitting:
        present = {(part.os, part.arch) for part in fitting}
        for _, arch in sorted(targets - present):
            yield f"tagged {platform}, but has no code for {arch}"
    # A pure wheel may carry a launcher for each system, as pip does.
    elif not (platform == "any" and parts[0].is_program):
        yield f"tagged {platform}, but built for {_SYSTEMS[parts[0].os]} on {parts[0].arch}"
    for part in fitting:
        if part.os == "mac":
            yield from _macos_problems(platform, part)


def _libc_problems(platform: str, binaries: Binaries) -> Iterator[str]:
    glibc = glibc_of(platform)
    if glibc:
        yield from _glibc_problems(platform, glibc, binaries)
        other_libc, its_file = "musl", "libc.musl"
    elif platform.startswith("musl"):
        other_libc, its_file = "glibc", "libc.so.6"
    else:
        return
    paths = []
    for path, binary in binaries:
        if any(library.startswith(its_file) for library in binary.needs):
            paths.append(path)
    if paths:
        yield f"tagged {platform}, but needs {other_libc} ({some(paths)})"


def _glibc_problems(platform: str, glibc: tuple[int, int], binaries: Binaries) -> Iterator[str]:
    paths = []
    versions = []
    for path, binary in dict(binaries).items():
        beyond = too_new(binary.symbol_versions, glibc, binary.arch)
        if beyond:
            paths.append(path)
            versions += beyond
    if paths:
        yield f"tagged {platform}, but needs {', '.join(newest(versions))} ({some(paths)})"

    # The tag promises every later glibc. Only a library is refused, not a program.
    refused = []
    for path, binary in binaries:
        if binary.executable_stack and not binary.is_program:
            refused.append(path)
    if refused:
        yield (
            f"tagged {platform}, but asks for an executable stack, which glibc 2.41 and later "
            f"refuse; link with -z noexecstack ({some(refused)})"
        )


def _macos_problems(platform: str, binary: Binary) -> Iterator[str]:
    promised = tuple(int(number) for number in re.findall(r"_(\d+)(?=_)", platform)[:2])
    # Apple silicon starts at macOS 11, and from there a tag can give only the major version.
    if binary.arch == "aarch64":
        promised = max(promised, (11, 0))
    significant = 1 if promised >= (11, 0) else 2
    if binary.oldest_macos[:significant] > promised[:significant]:
        yield f"tagged {platform}, but needs macOS {'.'.join(map(str, binary.oldest_macos))}"


def _python_problems(tag: Tag, path: str, binary: Binary) -> Iterator[str]:
    # Old jaxlib is tagged cp39-none, which names one Python as well.
    tagged = tag.interpreter if tag.abi == "none" else tag.abi.removesuffix("m")
    libraries = [library.lower() for library in binary.needs]
    for name in (path, *libraries):
        match = _ONE_PYTHON.search(name)
        if not match:
            continue
        built_for = f"cp{match[1] or match[2]}"
        if built_for != tagged:
            yield f"tagged {tag.interpreter}-{tag.abi}, but built for {built_for} only"
