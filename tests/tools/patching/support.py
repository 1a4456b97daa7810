"""Trees in memory, and patches written from a few lines."""

import json
import os
import subprocess

from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_patch
from jaxbuild.formats.catalog.patches import Patch
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.notices import split_notices


class Files(dict):
    def paths(self):
        return self.keys()

    def read(self, path):
        return self[path]

    def after(self, outcome):
        merged = self | {path: new and new.data for path, new in outcome.changes.items()}
        return Files({path: data for path, data in merged.items() if data is not None})

    def without_notices(self):
        return {path: split_notices(data)[0] for path, data in self.items()}


def write_files(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data.encode() if isinstance(data, str) else data)
    return root


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{k}" = {_toml(v)}' for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


def write_patch(folder, edits, files=None, **keys):
    """Each edit is for every version of jax, unless it says otherwise."""
    edits = [{"target": "jax", "versions": "*"} | edit for edit in edits]
    spec = {"schema": 1, "summary": "A test", "edits": edits} | keys
    text = "".join(f"{key} = {_toml(value)}\n" for key, value in spec.items())
    return load_patch(write_files(folder, {"patch.toml": text} | (files or {})))


def apply(files, *patches, target="jax", version="0.7.2", **options):
    return apply_patches(files, patches, target, Version(version), **options)


def diff_outcome(folder, files, diff, name="fix"):
    write_files(folder, {f"{name}.diff": diff})
    return apply(files, Patch.from_diff(folder / f"{name}.diff", "jax"))


def patched(folder, files, diff):
    """The files after a diff, less their notices."""
    files = Files(files)
    return files.after(diff_outcome(folder, files, diff)).without_notices()


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True).stdout
