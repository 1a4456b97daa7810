"""recipes/data/auto.toml: what `--platform auto` must know beyond the recipes."""

import re
from functools import cache
from pathlib import Path

from pydantic import Field

from jaxbuild.formats.catalog.documents import RECIPES, read_toml, validate
from jaxbuild.formats.catalog.fields import Model, RangeField

AUTO = "auto"


class PlatformRule(Model):
    glibc: RangeField | None = None
    toolkit: RangeField | None = None
    """The versions that the GPU's `toolkit_file` may give, if there is that file."""
    prebuilt: bool = False
    """It is chosen only with --prebuilt, since those files have no published hash."""
    gpu_architectures: tuple[str, ...] = ()
    """For a platform whose recipes promise none."""
    note: str = ""


class GpuRule(Model):
    driver: str
    steps: tuple[int, int]
    functions: dict[str, str] = Field(default_factory=dict)
    """The driver's functions that give a GPU's name and its compute capability."""
    architectures: re.Pattern[str] | None = None
    """Finds each GPU's architecture in what the device's `command` prints."""
    toolkit_file: Path | None = None
    elsewhere: dict[str, str] = Field(default_factory=dict)
    """By system, the advice for a GPU that goes unused."""

    def version_name(self, number: int) -> str:
        major, rest = divmod(number, self.steps[0])
        return f"{self.driver} {major}.{rest // self.steps[1]}"


class AutoRules(Model):
    glibc: RangeField
    platforms: dict[str, PlatformRule]
    gpus: dict[str, GpuRule]
    unserved: dict[re.Pattern[str], str]

    def advice_for_unserved(self, name: str) -> str | None:
        for pattern, advice in self.unserved.items():
            if pattern.search(name.lower()):
                return advice
        return None


def is_auto(text: str | None) -> bool:
    return text is not None and text.strip().lower() == AUTO


@cache
def auto_rules() -> AutoRules:
    path = RECIPES / "data" / "auto.toml"
    table = read_toml(path)
    del table["schema"]
    return validate(AutoRules, table, path)
