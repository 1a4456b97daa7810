"""What the index remembers of a set."""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Annotated, Literal

from packaging.version import Version
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.dataclasses import dataclass

from jaxbuild.formats.catalog.fields import FileName, Sha256
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.report import Check, Evidence, KnownBugs, KnownIssue, SkippedPatch

version_of = lru_cache(maxsize=1024)(Version)
"""Thousands of records name the same few versions."""


def _is_version(text: str) -> str:
    version_of(text)
    return text


@lru_cache(maxsize=1024)
def _is_platform(text: str) -> str:
    if Platform.parse(text).name != text:
        raise ValueError("this is not how a platform is spelled")
    return text


_PlatformName = Annotated[str, AfterValidator(_is_platform)]
_VersionText = Annotated[FileName, AfterValidator(_is_version)]
_Slug = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$")]
_Python = Annotated[str, StringConstraints(pattern=r"^3\.\d{1,2}t?$")]
_Key = Annotated[str, StringConstraints(pattern=r"^\w[\w.!]*/\w[\w.+!-]*$")]


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """An index can hold 100,000 of these, and a model would take twice the memory."""

    name: _Slug
    version: _VersionText
    file: FileName
    sha256: Sha256
    route: str
    patches: tuple[str, ...] = ()
    third_party: str | None = None
    size: int
    requires_python: str | None
    uploaded: str
    url: str | None
    """Absolute, or from the site's root. None for a closed wheel whose address is not known."""
    stored_as: _Key | None = None
    """Its key in the store. None if it is only linked to."""
    metadata_sha256: Sha256 | None = None
    """Of the METADATA that is stored beside it (PEP 658)."""
    other_index: bool = False
    """Whether it is linked to on an index that a recipe names, in place of the default index."""


@dataclass(frozen=True, slots=True)
class Listing:
    """What the front page of every release of jaxbuild has said about a set."""

    name: Annotated[str, StringConstraints(pattern=r"^\w[\w-]*/\w[\w.!-]*$")]
    platform: _Slug
    release: _VersionText
    python: _Python
    state: Literal["passed", "failed", "yanked"]


class SetSummary(BaseModel):
    """The part of a record that the pages need, which is quick to read."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, defer_build=True)

    format_version: Literal[1] = Field(default=1, alias="schema")
    platform: _PlatformName
    release: _VersionText
    python: _Python
    build: _Slug
    """A digest of the wheels' hashes, or `failed`."""
    status: Literal["passed", "failed"]
    evidence: Evidence | None
    conformance: str | None = None
    """The level of its conformance check, if that has results."""
    added: AwareDatetime
    pins: tuple[str, ...] = ()
    constraints: dict[_Slug, _VersionText] = Field(default_factory=dict)
    """Its dependencies' versions, as in its constraints.txt. The first records lack them."""
    files: tuple[File, ...] = ()
    yanked: str | None = None
    """The reason."""
    pruned: AwareDatetime | None = None
    """When it left the pages. The record stays until its files are deleted."""

    @property
    def name(self) -> str:
        return f"{self.platform}/{self.release}-cp{self.python.replace('.', '')}-{self.build}"

    @property
    def key(self) -> tuple[str, str, str]:
        """What the builds of one set have in common."""
        return self.platform, self.release, self.python

    @property
    def listing(self) -> Listing:
        state = self.status if self.yanked is None else "yanked"
        return Listing(self.name, self.platform, self.release, self.python, state)

    @property
    def extra(self) -> str | None:
        """The extra of its first wheel that brings the vendor's libraries."""
        found = re.search(r"\[([\w.-]+)\]", self.pins[0]) if self.pins else None
        return found[1] if found else None

    @property
    def patches(self) -> set[str]:
        names: set[str] = set()
        for file in self.files:
            names.update(file.patches)
        return names

    @property
    def on_offer(self) -> bool:
        return self.status == "passed" and self.yanked is None and not self.pruned

    @property
    def is_nightly(self) -> bool:
        return version_of(self.release).is_devrelease

    @property
    def channel(self) -> str:
        """The folder that holds this set's `simple/`."""
        return f"{self.platform}/nightly" if self.is_nightly else self.platform

    @property
    def night(self) -> date:
        """The date in a nightly's version, else the day on which the set was added."""
        stamp = re.search(r"\.dev(20\d\d(0[1-9]|1[0-2])[0-3]\d)", self.release)
        if stamp:
            with suppress(ValueError):
                return date.fromisoformat(stamp[1])
        return self.added.date()


class SetRecord(SetSummary):
    """Keys that a later jaxbuild has added are kept."""

    model_config = ConfigDict(extra="allow")

    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    skipped_patches: tuple[SkippedPatch, ...] = ()
    known_issues: tuple[KnownIssue, ...] = ()
    known_bugs: KnownBugs | None = None


def timestamp(moment: datetime) -> str:
    """As PEP 700 spells an upload time. `moment` is in UTC."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
