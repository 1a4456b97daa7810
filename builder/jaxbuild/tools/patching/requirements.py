"""Changing what a wheel requires, and nothing else in its METADATA."""

import re
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from jaxbuild.formats.catalog.patches import RequirementsEdit
from jaxbuild.formats.catalog.ranges import implies, is_possible
from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.notices import line_ending

_EXTRA = re.compile(r"""\bextra\s*==\s*["']([^"']+)["']""")
_LABEL = re.compile(r"(?<![=!<>~])(==\s*[0-9][\w.!-]*)\+[\w.-]+")
_REQUIRES, _PROVIDES = "Requires-Dist", "Provides-Extra"


def edit_requirements(lines: Sequence[str], edit: RequirementsEdit) -> list[str]:
    """Apply `edit` to Requires-Dist values. Lines that it does not change stay as written."""
    unwanted = [Requirement(text) for text in edit.remove]
    result = []
    for line in lines:
        if not any(_removes(requirement, line) for requirement in unwanted):
            result.append(line)
    for text in edit.require:
        result = _require(result, text)
    # A line that was removed and required again has not changed.
    return list(lines) if sorted(result) == sorted(lines) else result


def edit_metadata(metadata: bytes, edit: RequirementsEdit) -> bytes:
    fields = _Fields(metadata)
    before = fields.values(_REQUIRES)
    after = edit_requirements(before, edit)
    if after == before:
        return metadata
    provided = {canonicalize_name(extra) for extra in fields.values(_PROVIDES)}
    needed = set()
    for text in edit.require:
        needed |= _extras(Requirement(text))
    fields.set(_REQUIRES, after)
    fields.set(_PROVIDES, fields.values(_PROVIDES) + sorted(needed - provided))
    return bytes(fields)


def drop_labels(metadata: bytes, projects: Collection[str]) -> bytes:
    """Turn pins such as `==0.7.2+foo` on `projects` into `==0.7.2`, which any label satisfies."""
    names = {canonicalize_name(project) for project in projects}
    fields = _Fields(metadata)
    lines = []
    for line in fields.values(_REQUIRES):
        if _name(line) in names:
            line = _LABEL.sub(r"\1", line)
        lines.append(line)
    fields.set(_REQUIRES, lines)
    return bytes(fields)


def identity(metadata: bytes) -> list[str]:
    """A wheel's name and version, which no edit may change."""
    fields = _Fields(metadata)
    return fields.values("Name") + fields.values("Version")


class _Fields:
    """METADATA's fields as they were written. The email package would fold them anew."""

    def __init__(self, metadata: bytes) -> None:
        blank = re.search(rb"^\r?\n", metadata, re.MULTILINE)
        end = blank.start() if blank else len(metadata)
        self._fields: list[bytes] = re.findall(rb".+\n?(?:[ \t].*\n?)*", metadata[:end])
        self._body = metadata[end:]
        self._ending = line_ending(metadata[:end])

    def _places(self, name: str) -> list[int]:
        start = f"{name.lower()}:".encode()
        return [at for at, field in enumerate(self._fields) if field.lower().startswith(start)]

    def values(self, name: str) -> list[str]:
        values = []
        for at in self._places(name):
            folded = self._fields[at].partition(b":")[2].decode(errors="replace")
            values.append(re.sub(r"\r?\n", "", folded).strip())
        return values

    def set(self, name: str, values: list[str]) -> None:
        """Fields whose value stays keep their bytes and their place."""
        places = self._places(name)
        end = places[-1] + 1 if places else len(self._fields)
        steps = SequenceMatcher(None, self.values(name), values, autojunk=False).get_opcodes()
        for step, old_start, old_end, new_start, new_end in reversed(steps):
            if step == "equal":
                continue
            for at in reversed(places[old_start:old_end]):
                del self._fields[at]
            at = places[old_start] if old_start < len(places) else end
            if at and not self._fields[at - 1].endswith(b"\n"):
                self._fields[at - 1] += self._ending
            new = values[new_start:new_end]
            self._fields[at:at] = [f"{name}: {value}".encode() + self._ending for value in new]

    def __bytes__(self) -> bytes:
        return b"".join(self._fields) + self._body


def _name(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip(), maxsplit=1)[0])


def _parse(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement as error:
        raise BadInput(
            f"The wheel's requirement '{line}' is not valid.", "Drop it with 'remove'."
        ) from error


def _extras(requirement: Requirement) -> set[str]:
    """The extras of the requiring wheel under which the line holds."""
    return {canonicalize_name(name) for name in _EXTRA.findall(str(requirement.marker))}


def _covers(wanted: Requirement, present: Requirement) -> bool:
    """A marker that names only an extra covers all that extra's lines; any other, its equal."""
    if wanted.marker and not _EXTRA.fullmatch(str(wanted.marker)):
        return wanted.marker == present.marker
    return _extras(wanted) == _extras(present)


def _removes(unwanted: Requirement, line: str) -> bool:
    if _name(line) != canonicalize_name(unwanted.name):
        return False
    return not unwanted.marker or _covers(unwanted, _parse(line))


def _require(lines: list[str], text: str) -> list[str]:
    wanted = Requirement(text)
    same = {at: _parse(line) for at, line in enumerate(lines) if _name(line) == _name(text)}
    always = [present.specifier for present in same.values() if not present.marker]
    covered = {at: present for at, present in same.items() if _covers(wanted, present)}
    result = list(lines)
    for at, present in covered.items():
        _check_possible(text, [present.specifier, wanted.specifier, *always])
        result[at] = _tighten(lines[at], present, wanted)
    if not covered:
        _check_possible(text, [wanted.specifier, *always])
        result.append(text)
    return result


def _tighten(line: str, present: Requirement, wanted: Requirement) -> str:
    implied = implies(present.specifier, wanted.specifier)
    if implied and wanted.extras <= present.extras and wanted.url in (None, present.url):
        return line
    if present.url or wanted.url:
        raise BadInput(
            f"'{line}' and '{wanted}' cannot be joined.", "Drop the first with 'remove'."
        )
    present.extras |= wanted.extras
    present.specifier &= wanted.specifier
    return str(present)


def _check_possible(text: str, bounds: list[SpecifierSet]) -> None:
    if not is_possible(*bounds):
        together = ",".join(dict.fromkeys(str(bound) for bound in bounds if bound))
        raise BadInput(
            f"With '{text}' the wheel would need {_name(text)}{together}, which no version meets.",
            "Loosen it, or drop the wheel's own line with 'remove'.",
        )
