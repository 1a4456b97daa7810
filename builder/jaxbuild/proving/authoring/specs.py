"""Changing a patch.toml, and keeping its author's comments and layout."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet

from jaxbuild.catalog.ranges import VersionRange
from jaxbuild.patching.bounds import is_possible, simplified
from jaxbuild.proving.authoring.workspace import REPRODUCER, Narrowed

_CROWDED_TABLE = re.compile(r"^(\S+ = .+\n)(?=\[\[edits]]|\[reproducer])", re.MULTILINE)
_OUTSIDE = {">=": "<", "<": ">="}


class SpecText:
    def __init__(self, text: str) -> None:
        self._document: Any = tomlkit.parse(text)

    @classmethod
    def new(cls, summary: str) -> "SpecText":
        keys = {"schema": 1, "summary": summary, "why": "", "license": "Apache-2.0"}
        return cls(tomlkit.dumps(keys | {"platforms": ["*"]}))

    @property
    def data(self) -> dict[str, Any]:
        return dict(self._document.unwrap())

    @property
    def _edits(self) -> Any:
        return self._document.setdefault("edits", tomlkit.aot())

    def add_edit(self, edit: Mapping[str, object], position: int | None = None) -> None:
        self._edits.insert(len(self._edits) if position is None else position, dict(edit))

    def add_reproducer(self) -> None:
        self._document.setdefault("reproducer", {"script": REPRODUCER, "signature": "(?m)^FAULT: "})

    def narrow(self, positions: Sequence[int], taken: SpecifierSet) -> list[Narrowed]:
        """Take versions from these edits. One that is left with none goes."""
        done = []
        for position in sorted(positions, reverse=True):
            edit = self._edits[position]
            before = edit.unwrap()
            if rest := _without(VersionRange.parse(before["versions"]), taken):
                edit["versions"] = rest if len(rest) > 1 else rest[0]
            else:
                del self._edits[position]
            done.append(
                Narrowed(before=before, after=edit.unwrap() if rest else None, position=position)
            )
        return done[::-1]

    def undo(self, written: Sequence[str], narrowed: Sequence[Narrowed]) -> None:
        """Take back an earlier save: drop the edits that read its files, and widen the others."""
        for position, edit in reversed(list(enumerate(self._edits))):
            if {edit.get("file"), *edit.get("files", {}).values()} & set(written):
                del self._edits[position]
        for change in narrowed:
            if change.after is None and change.before not in self._edits.unwrap():
                self.add_edit(change.before, min(change.position, len(self._edits)))
            for edit in self._edits:
                if edit.unwrap() == change.after:
                    edit["versions"] = change.before["versions"]

    def __str__(self) -> str:
        text = _CROWDED_TABLE.sub(r"\1\n", tomlkit.dumps(self._document))
        return text.rstrip("\n") + "\n"


def range_text(versions: SpecifierSet) -> str:
    return str(VersionRange((versions,)))


def _without(versions: VersionRange, taken: SpecifierSet) -> list[str]:
    sides = sorted(f"{_OUTSIDE[bound.operator]}{bound.version}" for bound in taken)
    pieces = (alternative & side for alternative in versions.alternatives for side in sides)
    return [range_text(simplified(piece)) for piece in pieces if is_possible(piece)]
