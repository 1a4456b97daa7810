"""The label of a changed wheel: `<public>+[<the input's label>.]jb.<revision>.p<digest>`."""

import hashlib
import json
import re

from packaging.version import Version

WRITER_FORMAT = 1
"""Raise this when the same inputs would give other bytes, so that those get another name."""

_OURS = re.compile(r"(?:^|\.)jb\.(\d+)\.p[0-9a-f]{8}$")


def labelled(version: Version, revision: int, ingredients: object) -> Version:
    """`ingredients` is JSON data that determines the wheel's bytes."""
    digest = hashlib.sha256(json.dumps([WRITER_FORMAT, ingredients], sort_keys=True).encode())
    foreign = _OURS.sub("", version.local or "")
    label = ".".join(filter(None, (foreign, f"jb.{revision}.p{digest.hexdigest()[:8]}")))
    return Version(f"{version.public}+{label}")


def is_ours(version: Version) -> bool:
    return revision_of(version) is not None


def revision_of(version: Version) -> int | None:
    match = _OURS.search(version.local or "")
    return int(match[1]) if match else None


def with_version(file_name: str, version: Version) -> str:
    """A wheel's file name with another version."""
    project, _, rest = file_name.split("-", 2)
    return f"{project}-{version}-{rest}"
