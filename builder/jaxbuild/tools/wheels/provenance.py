"""How a changed wheel says what was changed: its local version, and its SBOM (PEP 770)."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from packaging.version import Version

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.support.text import parse_json
from jaxbuild.support.urls import public_url

WRITER_FORMAT = 1
"""Raise this when the same inputs would give other bytes, so that those get another name."""

_OURS = re.compile(r"(?:^|\.)jb\.(\d+)\.p[0-9a-f]{8}$")
SBOM_GLOB = "sboms/jaxbuild*.cdx.json"
"""Our documents in a .dist-info folder: one for each time that the wheel was changed."""

_PATCH_PROPERTY = "jaxbuild:patch"


def labelled(version: Version, revision: int, ingredients: object) -> Version:
    """`ingredients` is JSON data that determines the wheel's bytes."""
    digest = hashlib.sha256(json.dumps([WRITER_FORMAT, ingredients], sort_keys=True).encode())
    foreign = _OURS.sub("", version.local or "")
    label = f"jb.{revision}.p{digest.hexdigest()[:8]}"
    if foreign:
        label = f"{foreign}.{label}"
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


@dataclass(frozen=True)
class Builder:
    """Another party that compiled a wheel's binaries."""

    name: str
    components: tuple[dict[str, object], ...]
    """What the wheel holds of its work, in CycloneDX's terms."""


@dataclass(frozen=True)
class Provenance:
    inputs: tuple[tuple[str, str], ...]
    """The name and sha256 of each file that the wheel was made from. A git commit has no sha256."""
    patches: tuple[Patch, ...]
    unhashed: Mapping[str, str] = field(default_factory=dict)
    """For each input that had no published hash, who made it and how it was trusted."""
    builder: Builder | None = None


def sbom_path(dist_info: str, taken: Collection[str]) -> str:
    """A name that no earlier document has."""
    name = SBOM_GLOB.replace("*", "")
    number = 1
    while f"{dist_info}/{name}" in taken:
        number += 1
        name = SBOM_GLOB.replace("*", f"-{number}")
    return f"{dist_info}/{name}"


def sbom_of(name: str, version: Version, provenance: Provenance) -> bytes:
    """It has no time, serial number or tool version, so that a rebuild gives the same bytes."""
    purl = f"pkg:pypi/{name}@{quote(str(version), safe='')}"
    ancestors = []
    for file, sha256 in provenance.inputs:
        ancestor: dict[str, object] = {"type": "file", "name": file}
        if sha256:
            ancestor["hashes"] = [{"alg": "SHA-256", "content": sha256}]
        if file in provenance.unhashed:
            ancestor["description"] = provenance.unhashed[file]
        ancestors.append(ancestor)
    patches = [_describe_patch(patch) for patch in provenance.patches]
    component: dict[str, object] = {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": str(version),
        "purl": purl,
        "pedigree": {"ancestors": ancestors, "patches": patches},
        "properties": [{"name": _PATCH_PROPERTY, "value": p.name} for p in provenance.patches],
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "jaxbuild"}]},
            "component": component,
        },
    }
    if provenance.builder:
        component["manufacturer"] = {"name": provenance.builder.name}
        document["components"] = provenance.builder.components
    return (json.dumps(document, indent=2) + "\n").encode()


def patches_in(sbom: bytes | str) -> list[str]:
    """The names of the patches in one of our documents, and none for any other file."""
    try:
        properties = parse_json(sbom)["metadata"]["component"]["properties"]
        return [str(item["value"]) for item in properties if item["name"] == _PATCH_PROPERTY]
    except (ValueError, KeyError, TypeError):
        return []


def _describe_patch(patch: Patch) -> dict[str, object]:
    issue: dict[str, object] = {
        "type": "defect",
        "name": patch.name,
        "description": f"{patch.spec.summary} (patch licence: {patch.spec.license})",
    }
    if patch.spec.upstream:
        issue["references"] = [quote(public_url(patch.spec.upstream), safe=":/%+@")]
    return {"type": "unofficial", "resolves": [issue]}
