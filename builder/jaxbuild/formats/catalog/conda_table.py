"""A recipe's `[conda]` table: how the `conda` route chooses conda-forge's packages."""

from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field, StringConstraints

from jaxbuild.formats.catalog.fields import Model, Sha256

PackageFile = Annotated[str, StringConstraints(pattern=r"^\w[\w.+!-]*\.(conda|tar\.bz2)$")]
Subdir = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]+(-\w+)?$")]
SystemVersion = Annotated[str, StringConstraints(pattern=r"^\d+\.\d+$")]


class LicenseText(Model):
    """A file in a conda package, which holds the text of a licence."""

    subdir: Subdir = Field(description="The package's folder in the channel, such as linux-64.")
    file: PackageFile = Field(description="The package's file name.")
    sha256: Sha256 = Field(description="The package's hash.")
    path: str = Field(description="The path of the text in the package.")


class Conda(Model):
    """How the `conda` route chooses conda-forge's packages."""

    as_of: date = Field(
        description="Packages that appeared after this day are ignored, so that the same command "
        "keeps giving the same wheel. A later release uses the time of its first build instead."
    )
    builds: str | tuple[str, ...] = Field(
        "*", description="A glob of the build strings to use, such as cpu_*, or a list of globs."
    )
    oldest_systems: tuple[SystemVersion, ...] = Field(
        min_length=1,
        description="Versions of glibc or macOS. The wheel is for the first that has all of its "
        "packages.",
    )
    licenses: dict[str, LicenseText] = Field(
        default_factory=dict,
        description="The texts of licences that packages name but leave out, by their SPDX names.",
    )

    def allows(self, build: str) -> bool:
        globs = [self.builds] if isinstance(self.builds, str) else self.builds
        return any(fnmatchcase(build, glob) for glob in globs)
