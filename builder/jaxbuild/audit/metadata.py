"""Whether a wheel's file name, METADATA and WHEEL agree, and say what installers can read."""

from collections.abc import Iterator
from itertools import filterfalse

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag

from jaxbuild.audit.findings import Finding, some
from jaxbuild.audit.pythons import pythons_for
from jaxbuild.wheels.limits import MAX_HEADER_BYTES
from jaxbuild.wheels.reading import Wheel, headers_of, requirements_in


def metadata_findings(wheel: Wheel) -> list[Finding]:
    problems = [*_label_problems(wheel), *_requirement_problems(wheel), *_format_problems(wheel)]
    return [Finding("metadata", problem) for problem in problems]


def is_requirement(line: str) -> bool:
    try:
        if marker := Requirement(line).marker:
            marker.evaluate()  # Some parse, and still cannot be judged.
    except (ValueError, KeyError):
        return False
    return True


def tags_in(wheel_file: bytes) -> set[Tag]:
    """What a WHEEL file lists, or nothing if one is not valid."""
    try:
        lines = headers_of(wheel_file).get_all("Tag", [])
        return {tag for line in lines for tag in parse_tag(line.strip())}
    except ValueError:
        return set()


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
    for line in filterfalse(is_requirement, requirements_in(wheel.metadata)):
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
        named, listed = (some(sorted(map(str, tags))) for tags in (wheel.tags, stated))
        yield f"the file name is tagged {named}, but WHEEL says {listed or 'nothing valid'}"
