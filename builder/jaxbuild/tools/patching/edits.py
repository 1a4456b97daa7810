"""Working out what patches do to a tree. Nothing is written."""

import hashlib
import json
import re
import sys
import threading
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from textwrap import indent
from types import ModuleType

from packaging.version import Version

from jaxbuild.formats.catalog.patches import (
    SOURCE_PREFIX,
    AddEdit,
    DiffEdit,
    Edit,
    Patch,
    RequirementsEdit,
    RewriteEdit,
)
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.patching.diff_paths import is_in, relocated, unfit_for_a_wheel
from jaxbuild.tools.patching.diffs import FileDiff, apply_diff, parse_diff
from jaxbuild.tools.patching.file_trees import Changes, Draft, Installed, Misfit, Tree
from jaxbuild.tools.patching.notices import join_notices, notice_for, split_notices, with_notice
from jaxbuild.tools.patching.requirements import edit_metadata, identity
from jaxbuild.tools.patching.syntax import oldest_python, syntax_error

SOURCE_REMEDY = (
    "Narrow the edit's range in patch.toml, and add the next edit there: "
    "a `git diff` made in a checkout of this release's source."
)
"""`patch new` unpacks only wheels."""
_SYNTAX_REMEDY = "Fix that line in the patch, using only syntax that this Python version has."
_ONE_AT_A_TIME = threading.Lock()
_SIGNATURE = "def rewrite(module: libcst.Module) -> libcst.Module"
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD(\.\w+)?", re.IGNORECASE)


class PatchConflict(BadInput):
    """An edit does not fit its target. `found` is the numbered code nearest to `hunk`.

    `rivals` are the earlier patches without which it would fit.
    """

    def __init__(
        self, patch: Patch, subject: str, misfit: Misfit, remedy: str, rivals: Sequence[Patch] = ()
    ) -> None:
        self.hunk, self.found = misfit.hunk, misfit.found
        self.own_remedy = misfit.remedy
        self.reason = f"{misfit.path}: {misfit.reason}" if misfit.path else misfit.reason
        if rivals:
            subject += f" together with {' and '.join(rival.name for rival in rivals)}"
            remedy = way_out(patch, rivals)
        message = f"The patch {patch.name} does not fit {subject}: {self.reason}."
        for title, code in (("The hunk", self.hunk), ("The code there now", self.found)):
            if code:
                message += f"\n{title}:\n{indent(code, '  ')}"
        super().__init__(message, misfit.remedy or remedy)


def way_out(patch: Patch, rivals: Sequence[Patch]) -> str:
    """The remedy for patches that change the same lines. It keeps the user's own."""
    kept, skipped = [patch], list(rivals)
    if patch.is_built_in and not any(rival.is_built_in for rival in rivals):
        kept, skipped = skipped, kept
    names = " and ".join(one.name for one in kept)
    options = " ".join(f"--skip-patch {one.name}" for one in skipped)
    return (
        f"They change the same code. To keep {names}, add {options}. "
        f"If they fix the same bug, remove {names} instead."
    )


@dataclass(frozen=True)
class Patched:
    changes: Changes
    applied: tuple[str, ...]
    obsolete: tuple[str, ...]
    """Patches that have edits for the tree, none of which changes it."""


def apply_patches(
    tree: Tree,
    patches: Sequence[Patch],
    target: str,
    version: Version,
    *,
    kinds: Collection[str] | None = None,
    python: Python | None = None,
    check_syntax: bool = True,
) -> Patched:
    """Apply, in order, each edit that is for this target and version and is of one of `kinds`.

    Each Python file that changes must compile on `python`. Where no set names one, that is the
    oldest Python that the wheel installs on.
    """
    installed = None if target.startswith(SOURCE_PREFIX) else Installed(tree)
    result = Draft(installed or tree)
    if not installed and not python:
        python = Host.current().python
    subject = f"{target} {version}"
    applied: list[str] = []
    obsolete: list[str] = []
    history: list[tuple[Patch, Changes]] = []
    for patch in patches:
        edits = _edits_of(patch, target, version, kinds)
        if not edits:
            continue
        draft = Draft(result)
        try:
            _apply_patch(draft, patch, edits, _notice(patch, target, version))
        except Misfit as misfit:
            earlier = [other for other, _ in history]
            rivals = rivals_of(patch, earlier, result.base, target, version, kinds)
            raise PatchConflict(patch, subject, misfit, _remedy(patch, target), rivals) from misfit
        if draft.changes:
            applied.append(patch.name)
        else:
            obsolete.append(patch.name)
        history.append((patch, draft.changes))
        result.take(draft.changes)
    if check_syntax:
        _refuse_invalid_python(result, history, python, subject)
    changes = {}
    for path in sorted(result.changes):
        stored_path = installed.stored_path(path) if installed else path
        changes[stored_path] = result.changes[path]
    return Patched(changes, tuple(applied), tuple(obsolete))


def _edits_of(
    patch: Patch, target: str, version: Version, kinds: Collection[str] | None
) -> list[Edit]:
    edits = patch.edits_for(target, version)
    return [edit for edit in edits if kinds is None or edit.kind in kinds]


def rivals_of(
    patch: Patch,
    earlier: Sequence[Patch],
    stock: Tree,
    target: str,
    version: Version,
    kinds: Collection[str] | None = None,
) -> list[Patch]:
    """The earlier patches that keep this one from fitting. Empty if they are not the cause."""

    def fits_after(others: Sequence[Patch]) -> bool:
        draft = Draft(stock)
        try:
            for one in (*others, patch):
                for edit in _edits_of(one, target, version, kinds):
                    apply_edit(draft, one, edit)
        except Misfit:
            return False
        return True

    def paths_of(one: Patch) -> set[str]:
        paths: set[str] = set()
        for edit in _edits_of(one, target, version, kinds):
            paths.update(paths_named(stock, one, edit))
        return paths

    own_paths = paths_of(patch)
    near = [other for other in earlier if own_paths & paths_of(other)]
    if fits_after(near):
        return []
    if not fits_after([]):  # It may have been written on top of some of them.
        for other in near:
            if fits_after([one for one in near if one is not other]):
                return [other]
        return []
    kept: list[Patch] = []
    for other in near:
        if fits_after([*kept, other]):
            kept.append(other)
    return [other for other in near if other not in kept]


def paths_named(tree: Tree, patch: Patch, edit: Edit) -> list[str]:
    """The files that an edit is about, whether or not the tree has them."""
    draft = Draft(tree)
    match edit:
        case DiffEdit():
            named: list[str | None] = []
            for file in _diff(patch, edit):
                named += [*file.paths, file.source]
        case AddEdit():
            named = list(edit.files)
        case RewriteEdit():
            return sorted(path for path in draft if _matches_any(path, edit.paths))
        case RequirementsEdit():
            return [path for path in draft if _METADATA.fullmatch(path)]
    return [path for path in named if path]


def _matches_any(path: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(path, glob) for glob in globs)


def _notice(patch: Patch, target: str, version: Version) -> str:
    fingerprint = json.dumps(patch.fingerprint(target, version), sort_keys=True)
    return notice_for(patch.name, hashlib.sha256(fingerprint.encode()).hexdigest())


def _apply_patch(draft: Draft, patch: Patch, edits: list[Edit], notice: str) -> None:
    before = Draft(draft.base)
    if _is_applied(before, patch, edits, notice):
        return
    idle = None
    for edit in edits:
        _refuse_unfit_diff(draft, patch, edit)
        step = Draft(draft)
        apply_edit(step, patch, edit)
        if not edit.target.startswith(SOURCE_PREFIX):
            _guard_wheel(step, draft)
        draft.take(step.changes)
        if not step.changes and not idle:
            idle = edit
    if idle and draft.changes:
        which = f"{idle.kind}, {', '.join(idle.own_files) or idle.versions}"
        raise Misfit(None, f"its edit ({which}) changes nothing, though others do")
    for path, content in list(draft.changes.items()):
        if content and path in before and content.data != before.read(path):
            draft.write(path, with_notice(path, content.data, notice))


def _refuse_unfit_diff(tree: Draft, patch: Patch, edit: Edit) -> None:
    if not isinstance(edit, DiffEdit) or edit.target.startswith(SOURCE_PREFIX):
        return
    misfit = unfit_for_a_wheel(_diff(patch, edit), lambda file: is_in(tree, file, {}))
    if misfit:
        raise misfit


def _is_applied(tree: Draft, patch: Patch, edits: list[Edit], notice: str) -> bool:
    """Whether one of the patch's files has its notice already."""
    for edit in edits:
        for path in paths_named(tree, patch, edit):
            if path in tree and notice.encode() in tree.read(path):
                return True
    return False


def _remedy(patch: Patch, target: str) -> str:
    if target.startswith(SOURCE_PREFIX):
        return SOURCE_REMEDY
    if patch.is_built_in:
        return (
            f"To build without this fix, add --skip-patch {patch.name}. To adapt it to this "
            f"release: `jaxbuild patch new {patch.name} --jax VERSION`."
        )
    if patch.folder.name == patch.name and (patch.folder / "patch.toml").is_file():
        return (
            "Narrow the edit's range in patch.toml, or add an edit for this release: "
            f"`jaxbuild patch new {patch.name} --jax VERSION --patches DIR`."
        )
    return "Make the diff again from this release, with paths such as a/jax/version.py."


def _diff(patch: Patch, edit: DiffEdit) -> list[FileDiff]:
    files = parse_diff(patch.read(edit.file), str(patch.folder / edit.file))
    placed = [relocated(file, dict(patch.places)) for file in files]
    return [file for file in placed if file]


def apply_edit(draft: Draft, patch: Patch, edit: Edit) -> None:
    """One edit alone, with no notice and none of the checks on its result."""
    match edit:
        case DiffEdit():
            apply_diff(draft, _diff(patch, edit))
        case RewriteEdit():
            _rewrite(draft, patch, edit)
        case AddEdit():
            for path, file in edit.files.items():
                _add(draft, path, patch.read(file))
        case RequirementsEdit():
            _edit_requirements(draft, paths_named(draft, patch, edit), edit)


def _add(draft: Draft, path: str, data: bytes) -> None:
    if path not in draft:
        draft.write(path, data)
        return
    present = split_notices(draft.read(path))[0]
    if data not in (present, present.replace(b"\r\n", b"\n")):
        raise Misfit(path, "the patch adds this file, but a different one already exists")


def _edit_requirements(draft: Draft, paths: list[str], edit: RequirementsEdit) -> None:
    if len(paths) != 1:
        raise Misfit(None, "only a wheel, with one .dist-info/METADATA, has requirements to edit")
    try:
        draft.write(paths[0], edit_metadata(draft.read(paths[0]), edit))
    except BadInput as error:
        raise Misfit(paths[0], f"{error.message} {error.remedy}".rstrip(".")) from error


def _rewrite(draft: Draft, patch: Patch, edit: RewriteEdit) -> None:
    wanted = (edit.containing or "").encode()
    paths = paths_named(draft, patch, edit)
    if not paths:
        raise Misfit(None, f"no file matches {', '.join(edit.paths)}")
    script, source = patch.folder / edit.script, patch.read(edit.script)
    for path in paths:
        body, notices = split_notices(draft.read(path))
        if wanted in body:
            # What a script prints must not spoil the one JSON document on stdout.
            with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
                rewritten = _run_rewrite(script, source, path, body)
                draft.write(path, join_notices(rewritten, notices))


@lru_cache(maxsize=64)
def _run_rewrite(script: Path, source: bytes, path: str, body: bytes) -> bytes:
    """libcst is slow, and a sweep meets the same file in release after release."""
    import libcst

    try:
        tree = libcst.parse_module(body)
    except (libcst.ParserSyntaxError, SyntaxError, UnicodeDecodeError) as error:
        raise Misfit(path, "this is not Python, so it cannot be rewritten") from error
    with (
        _load_script(script, source) as module,
        _blame_errors_on(script, f" while rewriting {path}"),
    ):
        result = module.rewrite(tree)
        if not isinstance(result, libcst.Module):
            raise TypeError(f"rewrite() returned {type(result).__name__}, not a Module")
        rewritten = body if result is tree else result.bytes
    # libcst does not give back every odd file byte for byte.
    is_unchanged = rewritten == body or rewritten == tree.bytes
    return body if is_unchanged else rewritten


@contextmanager
def _load_script(script: Path, source: bytes) -> Iterator[ModuleType]:
    """The script as a module. Unlike an import, this writes nothing in the patch's folder."""
    module = ModuleType("_jaxbuild_rewrite")
    module.__file__ = str(script)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    try:
        with _blame_errors_on(script, ""):
            exec(compile(source, script, "exec"), vars(module))
        if not callable(getattr(module, "rewrite", None)):
            raise BadInput(f"{script} defines no rewrite().", f"Give it: {_SIGNATURE}")
        yield module
    finally:
        del sys.modules[module.__name__]


@contextmanager
def _blame_errors_on(script: Path, doing: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(script)]
        if isinstance(error, SyntaxError) and error.filename == str(script):
            lines.append(error.lineno)
        where = f"{script}, line {lines[-1]}" if lines else str(script)
        raise BadInput(
            f"{where}{doing}: {type(error).__name__}: {error}",
            f"Fix the script. It must have: {_SIGNATURE}",
        ) from error


def _guard_wheel(step: Draft, before: Draft) -> None:
    for path, content in step.changes.items():
        if _RECORD.fullmatch(path):
            raise Misfit(path, "jaxbuild writes RECORD, and a patch may not")
        if not _METADATA.fullmatch(path):
            continue
        if not content or path not in before or _changes_identity(before.read(path), content.data):
            raise Misfit(path, "a patch may not change a wheel's name or version")


def _changes_identity(old_metadata: bytes, new_metadata: bytes) -> bool:
    return identity(old_metadata) != identity(new_metadata)


def _refuse_invalid_python(
    result: Draft, history: Sequence[tuple[Patch, Changes]], python: Python | None, subject: str
) -> None:
    """Each file is compiled once. One that this Python could not compile before is let through."""
    before = Draft(result.base)
    for path, content in result.changes.items():
        if not content or not path.endswith((".py", ".pyi")):
            continue
        python = python or oldest_python(result)
        if not syntax_error(content.data, python):
            continue
        if path in before and syntax_error(before.read(path), python):
            continue
        for patch, changes in history:
            written = changes.get(path)
            error = written and syntax_error(written.data, python)
            if error:
                misfit = Misfit(path, f"the result is not Python {python.number}: {error}")
                raise PatchConflict(patch, subject, misfit, _SYNTAX_REMEDY)
