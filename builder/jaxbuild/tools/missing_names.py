"""A name that jax lacks: which releases have it, and whether jax is too old or too new."""

import re
from dataclasses import dataclass
from typing import Self

from packaging.version import Version

from jaxbuild.formats.jax_names import History, load_names

_STATED = re.compile(r"removed in JAX v?(\d+(?:\.\d+)+)")


@dataclass(frozen=True)
class MissingName:
    name: str
    """In full, such as jax.random.KeyArray."""
    releases: tuple[Version, ...] = ()
    """Those that have it, as far as is known."""
    added: Version | None = None
    """The release that added it, unless jax is known to be newer than that."""
    removed: Version | None = None
    """The release that removed it, unless jax is known to be older than that."""
    replacement: str | None = None

    @classmethod
    def of(cls, match: re.Match[str], line: str, installed: Version | None) -> Self:
        """`match` is that of a phrase with {name}, {module}, both of them, or {option}."""
        words = match.groupdict()
        name = ".".join(words[key] for key in ("module", "name") if key in words)
        if "option" in words:
            name = f"jax.config.{words['option']}"
        elif "module" in words or "." not in name:
            name = f"jaxlib.{name}" if "jaxlib." in match[0] else f"jax.{name}"
        history = load_names().history(name, module=words.keys() == {"module"})
        stated = _STATED.search(line)
        if history and history.releases and installed not in history.releases:
            if stated and not installed:
                installed = Version(stated[1])
            return cls._from_history(history, installed)
        if not stated:
            return cls(name)
        removed = Version(stated[1])
        earlier = tuple(release for release in load_names().releases if release < removed)
        return cls(name, earlier, removed=removed)

    @classmethod
    def _from_history(cls, history: History, installed: Version | None) -> Self:
        """A name can go and come back. Then the nearest change counts, or else the latest."""
        every = history.every
        if installed:
            removed, added = history.removed_in(installed), history.added_in(installed)
            if removed and added:
                since = [each for each in every if removed <= each <= installed]
                until = [each for each in every if installed < each <= added]
                removed, added = (removed, None) if len(since) < len(until) else (None, added)
        else:
            removed = history.removed_in(every[-1])
            lacking = [r for r in every if r < history.releases[-1] and r not in history.releases]
            added = history.added_in(lacking[-1]) if lacking else None
        return cls(history.name, history.releases, added, removed, history.replacement)

    @property
    def jax_is_too_old(self) -> bool:
        return bool(self.added and not self.removed)

    @property
    def wanted(self) -> str:
        """The bounds on jax, such as <0.7.0. Empty if they are not known."""
        bounds = [f"<{self.removed}"] if self.removed else []
        if self.added:
            bounds.append(f">={self.added}")
        return ",".join(bounds)

    @property
    def nearest(self) -> Version | None:
        """The release that an installer takes within those bounds."""
        if self.removed:
            return max((each for each in self.releases if each < self.removed), default=None)
        return max(self.releases, default=None)
