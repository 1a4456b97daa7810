"""The changes of jax's defaults that alter the results of some code with no error."""

from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from jaxbuild.checking.compat.fit import Fit
from jaxbuild.formats.catalog.documents import RECIPES, read_toml
from jaxbuild.formats.jax_names import load_names


@dataclass(frozen=True)
class DefaultChange:
    release: Version
    names: list[str]
    summary: str
    option: str | None = None
    """The option of `jax.config` that gives the old results when it is False."""
    restore: str | None = None

    def how_to_restore(self, release: Version) -> str | None:
        """None if that release no longer has the option."""
        if not self.option:
            return self.restore
        history = load_names().history(f"jax.config.{self.option}")
        if history and release in history.releases:
            return f'call jax.config.update("{self.option}", False)'
        return None

    def touches(self, fit: Fit) -> bool:
        if any(name.endswith(f".config.{self.option}") for name in fit.mentioned):
            return False  # The code has made its own choice.
        starts = tuple(f"{name}." for name in self.names)
        return any(f"{name}.".startswith(starts) for name in fit.mentioned)


@cache
def load_default_changes() -> list[DefaultChange]:
    entries = read_toml(RECIPES / "data" / "default-changes.toml")["changes"]
    return [DefaultChange(**entry | {"release": Version(entry["release"])}) for entry in entries]


def changes_for(fit: Fit, release: Version) -> list[DefaultChange]:
    """Those up to `release`. Code that needs a release was written after that release's changes."""
    oldest = fit.closest[0]
    changes = load_default_changes()
    return [each for each in changes if oldest < each.release <= release and each.touches(fit)]
