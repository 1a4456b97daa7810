"""A request: all that a caller can ask of the planner."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import InvalidVersion, Version

from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.formats.catalog.selection import Catalog
from jaxbuild.formats.catalog.source_table import CpuBaseline
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Python
from jaxbuild.support.urls import check_address


class Moving(StrEnum):
    """A release that only an index can name."""

    LATEST = "latest"
    """The newest that a recipe covers, and that is neither yanked nor a pre-release."""
    NIGHTLY = "nightly"
    """The newest development release that a recipe covers."""


@dataclass(frozen=True)
class PatchChoice:
    """Which patches a set gets."""

    usual: bool = True
    """Whether it gets those that the catalog has for its recipe. A stock set does not."""
    added: tuple[Patch, ...] = ()
    """Applied on any platform, each in place of the catalog's patch of its name, if any."""
    skipped: frozenset[str] = frozenset()
    """Left out, and named as skipped in the plan."""
    withheld: frozenset[str] = frozenset()
    """Left out as if the catalog lacked them, such as fixes that are newer than a lock."""

    def applied(self, recipe: Recipe, catalog: Catalog) -> tuple[Patch, ...]:
        """In the order in which they apply."""
        offered = self._offered(recipe, catalog)
        return tuple(patch for patch in offered if patch.name not in self.skipped)

    def left_out(self, recipe: Recipe, catalog: Catalog) -> tuple[Patch, ...]:
        """Those that would apply if they were not skipped."""
        offered = self._offered(recipe, catalog)
        return tuple(patch for patch in offered if patch.name in self.skipped)

    def refuse_unknown(self, catalog: Catalog) -> None:
        for name in self.skipped - {patch.name for patch in self.added}:
            catalog.patch(name)

    def _offered(self, recipe: Recipe, catalog: Catalog) -> list[Patch]:
        added = {patch.name: patch for patch in self.added}
        names = set(added)
        if self.usual:
            names |= {patch.name for patch in catalog.patches_for(recipe)} - self.withheld
        known = {**catalog.patches, **added}
        return [patch for name, patch in known.items() if name in names]


@dataclass(frozen=True)
class LocalTree:
    """What a user's source folder held when it was read."""

    root: Path
    entries: tuple[tuple[str, str], ...] = field(repr=False)
    """Each path, with its hash and executable bit, or with where it links to."""
    left_out: tuple[str, ...]
    """Links that lead out of the folder, to content that the label would not cover."""

    @property
    def sha256(self) -> str:
        listing = "".join(f"{path}\0{content}\0" for path, content in self.entries)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()


@dataclass(frozen=True)
class SourceOptions:
    """What a user can ask of a build from source."""

    from_source: bool = False
    analyze: bool = False
    folder: Path | None = None
    gpu_architectures: tuple[str, ...] = ()
    cpu_baseline: CpuBaseline | None = None
    bazel_options: tuple[str, ...] = field(default=(), repr=False)
    bazel: Path | None = None
    """The user's own Bazel or bazelisk."""
    output_root: Path | None = None
    remote_cache: str | None = field(default=None, repr=False)
    remote_executor: str | None = field(default=None, repr=False)
    container: Mapping[str, object] | None = field(default=None, repr=False)
    """To build in a container: the options by their long names, for the jaxbuild in it."""
    in_container: bool = False
    """This is that jaxbuild."""
    local: LocalTree | None = None
    """What `folder` holds, once the planner has read it."""

    def __post_init__(self) -> None:
        _check_remote("--remote-cache", self.remote_cache, ("grpc", "grpcs", "http", "https"))
        _check_remote("--remote-executor", self.remote_executor, ("grpc", "grpcs"))

    @property
    def remote_addresses(self) -> list[str]:
        """With their logins."""
        return [address for address in (self.remote_cache, self.remote_executor) if address]


@dataclass(frozen=True)
class Request:
    platform: Platform
    release: str | None = None
    """A version, `latest` or `nightly`; None for the recipe's default."""
    python: Python | None = None
    """None for the running Python, or the nearest that has wheels."""
    revision: int | None = None
    patches: PatchChoice = field(default_factory=PatchChoice)
    nightly_index: str | None = None
    prebuilt: bool = False
    """Whether to take a third party's builds of the wheels that would be compiled."""
    substitutes: bool = False
    """Whether a wheel that was deleted may give way to another version that the release accepts."""
    pins: Mapping[str, str | None] = field(default_factory=dict)
    """Files to choose again, with their hashes, even if there are newer ones."""
    source: SourceOptions = field(default_factory=SourceOptions, repr=False)

    def wanted(self, catalog: Catalog) -> Version | Moving:
        """The release that is named, or else the recipe's default."""
        if self.release and self.release.strip():
            return parse_release(self.release.strip())
        for recipe in catalog.recipes_for(self.platform):
            if recipe.default_release:
                return recipe.default_release
        return Moving.LATEST


NO_PATCHES = PatchChoice(usual=False)


def parse_release(text: str) -> Version | Moving:
    with suppress(ValueError):
        return Moving(text.strip().lower())
    try:
        version = Version(text.strip())
    except InvalidVersion as error:
        raise BadInput(
            f"'{text}' is not a release.", "Give a version such as 0.7.2, `latest` or `nightly`."
        ) from error
    if version.local:
        raise BadInput(
            f"'{text}' has a local version.", f"Name upstream's release: {version.public}."
        )
    return version


def netrc_entry(address: str) -> str | None:
    """The address's login as Bazel reads logins, if it has one that can be written so."""
    parts = urlsplit(address)
    user, password = (unquote(word or "") for word in (parts.username, parts.password))
    if all(re.fullmatch(r"[^\s#]\S*", word) for word in (user, password)):
        return f"machine {parts.hostname} login {user} password {password}"
    return None


def _check_remote(option: str, address: str | None, schemes: tuple[str, ...]) -> None:
    if address is None:
        return
    check_address(address, f"The URL given to {option}", schemes, plain=True)
    if urlsplit(address).username is not None and not netrc_entry(address):
        raise BadInput(
            f"Bazel cannot use the credentials in {option}.",
            "Give both a user and a password, with no spaces. A token can go in "
            "--bazel-option=--remote_header=NAME=VALUE.",
        )
