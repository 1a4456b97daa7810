"""What is said when an edit does not fit."""

from dataclasses import dataclass
from textwrap import indent

from jaxbuild.catalog.patches import SOURCE_PREFIX, Edit, Patch
from jaxbuild.errors import BadInput

SOURCE_REMEDY = (
    "Narrow the edit's range in patch.toml, and add the next edit there: "
    "a `git diff` made in a checkout of this release's source."
)
"""`patch new` unpacks only wheels."""


@dataclass
class Misfit(Exception):
    """Raised by code that knows the file, but not the patch that it is working for."""

    path: str | None
    reason: str
    hunk: str = ""
    found: str = ""


class PatchConflict(BadInput):
    """An edit does not fit its target. `found` is the numbered code nearest to `hunk`."""

    def __init__(self, patch: Patch, edit: Edit, subject: str, misfit: Misfit) -> None:
        self.patch, self.edit = patch, edit
        self.path, self.hunk, self.found = misfit.path, misfit.hunk, misfit.found
        self.reason = f"{misfit.path}: {misfit.reason}" if misfit.path else misfit.reason
        message = f"The patch {patch.name} does not fit {subject}: {self.reason}."
        for title, code in (("The hunk", self.hunk), ("The code there now", self.found)):
            if code:
                message += f"\n{title}:\n{indent(code, '  ')}"
        super().__init__(message, _remedy(patch, edit))


def _remedy(patch: Patch, edit: Edit) -> str:
    if edit.target.startswith(SOURCE_PREFIX):
        return SOURCE_REMEDY
    if patch.folder.name == patch.name and (patch.folder / "patch.toml").is_file():
        return (
            f"Narrow the edit's range, or write the next edit: `jaxbuild patch new {patch.name}`, "
            "with this release's --jax and your --patches."
        )
    return "Make the diff again from this release, with paths such as a/jax/version.py."
