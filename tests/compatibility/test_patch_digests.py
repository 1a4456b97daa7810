"""A shipped patch keeps its edits, because users' locks name them by their digest."""

from dataclasses import replace
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.formats.request import parse_release
from jaxbuild.support.files import key_of

PINS = Path(__file__).with_name("patch-digests.txt")
PINNED = {line.split()[0]: line.split()[1:] for line in PINS.read_text().splitlines()}
PATCHES = load_catalog().patches


def digests_of(patch):
    """One of all that reaches a wheel's bytes, and one of the edits' ranges."""
    everywhere = {"versions": VersionRange.parse("*")}
    edits = tuple(edit.model_copy(update=everywhere) for edit in patch.spec.edits)
    widened = replace(patch, spec=patch.spec.model_copy(update={"edits": edits}))
    targets = sorted({edit.target for edit in edits})
    content = [widened.fingerprint(target, parse_release("1")) for target in targets]
    ranges = [str(edit.versions) for edit in patch.spec.edits]
    return [key_of(content)[:16], key_of(ranges)[:8]]


@pytest.mark.parametrize("name", sorted({*PINNED, *PATCHES}))
def test_a_shipped_patch_keeps_its_edits(name):
    assert name in PATCHES, f"Users' locks need the patch {name}. Put it back."
    content, ranges = digests_of(PATCHES[name])
    line = f"{name} {content} {ranges}"
    assert name in PINNED, f"Add this line to {PINS.name}: {line}"
    assert content == PINNED[name][0], (
        f"The edits, summary, link or license of {name} have changed, which breaks users' locks. "
        f"Undo that, and write a new patch. If {name} was never released, its line is: {line}"
    )
    assert ranges == PINNED[name][1], (
        f"The versions of {name} have changed. Each release that it covered must keep the same "
        f"edits, so write a new patch otherwise. If they do, its line is: {line}"
    )
