"""The environment's folder: knowing that it is ours, and replacing it without losing anything."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxbuild.formats.set_folder import check_writable
from jaxbuild.support.errors import BadInput
from jaxbuild.support.files import remove, write_text
from jaxbuild.support.paths import rename
from jaxbuild.support.text import parse_json
from jaxbuild.support.wording import some

RECORD = "jaxbuild-env.json"
# Installing a package or running one may add these to any environment.
_USUAL = {"bin", "Scripts", "include", "Include", "share", "etc", "man", ".lock", ".DS_Store"}


def refuse_unless_ours(folder: Path) -> None:
    """Raises BadInput if replacing the folder would delete something that jaxbuild did not make."""
    check_writable(folder)
    if folder == Path(sys.prefix).resolve():
        raise BadInput(f"jaxbuild itself runs from {folder}.", "Choose another folder with --out.")
    found = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    record = _record_in(folder)
    if found and not record:
        raise BadInput(
            f"{folder} is there already, and jaxbuild did not make it.",
            "Choose another folder with --out, or move that one away.",
        )
    added = found - _USUAL - {RECORD, *record.get("entries", ())}
    if added:
        raise BadInput(
            f"{folder} would be replaced, but jaxbuild did not put these in it: "
            f"{some(sorted(added))}.",
            "Move them away, or choose another folder with --out.",
        )


@contextmanager
def draft_of(folder: Path) -> Iterator[Path]:
    """A name beside the folder, on which nothing is left afterwards. Hold the folder's lock."""
    draft, earlier = _beside(folder, "draft"), _beside(folder, "earlier")
    if earlier.exists() and not folder.exists():  # A run was killed between its two renames.
        rename(earlier, folder)
    remove(earlier)
    remove(draft)
    try:
        yield draft
    finally:
        remove(draft)


def place_for(folder: Path, *, passed: bool) -> Path:
    """An environment that has failed is kept to look at, but never in place of an earlier one."""
    if passed or not _record_in(folder):
        return folder
    return _beside(folder, "failed")


def put_in_place(draft: Path, folder: Path, place: Path, record: dict[str, object]) -> None:
    entries = sorted(path.name for path in draft.iterdir())
    text = json.dumps({"schema": 1, **record, "entries": entries}, indent=2)
    write_text(draft / RECORD, text + "\n")
    refuse_unless_ours(place)  # Minutes may have passed.
    earlier = _beside(folder, "earlier")
    if place.exists():
        rename(place, earlier)
    try:
        rename(draft, place)
    finally:
        if earlier.exists() and not place.exists():
            rename(earlier, place)
    remove(earlier)
    failed = _beside(folder, "failed")
    if place != failed and failed.exists():
        with suppress(BadInput):
            refuse_unless_ours(failed)
            remove(failed)


def _beside(folder: Path, purpose: str) -> Path:
    return folder.with_name(f"{folder.name}.jaxbuild-{purpose}")


def _record_in(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        record = parse_json((folder / RECORD).read_bytes())
        if isinstance(record, dict) and isinstance(record.get("entries"), list):
            return record
    return {}
