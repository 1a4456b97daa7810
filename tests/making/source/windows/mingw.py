"""mingw as a stand-in for MSVC: a view of its headers without the POSIX ones that MSVC lacks."""

import os
import re
from pathlib import Path

from packaging.version import Version

from jaxbuild.formats.catalog.documents import PATCHES
from jaxbuild.formats.catalog.loading import load_patch
from jaxbuild.tools.patching.edits import apply_patches
from jaxbuild.tools.patching.file_trees import Folder, write_changes
from jaxbuild.tools.processes import run

GCC = "x86_64-w64-mingw32-gcc-posix"
GXX = "x86_64-w64-mingw32-g++-posix"
PACKAGE = "tensorflow/core/tpu"


def compile_(compiler, *arguments, cwd):
    return run([compiler, *arguments], cwd=cwd, env=os.environ | {"LC_ALL": "C"}, timeout=300)


def without_posix(folder):
    """Options that hide dirent.h and unistd.h. mingw has no dlfcn.h or sys/mman.h either."""
    listing = compile_(GXX, "-xc++", "-E", "-v", os.devnull, cwd=folder.parent).tail
    *own, system = re.findall(r"^ (/\S+)$", listing, re.MULTILINE)
    folder.mkdir()
    for header in Path(system).resolve().iterdir():
        if header.name not in ("dirent.h", "unistd.h"):
            (folder / header.name).symlink_to(header)
    return ["-nostdinc", *(word for path in (*own, folder) for word in ("-idirafter", path))]


def apply_shim(tree):
    """Patch a TensorFlow tree, and give the include option that its BUILD file then has."""
    patch = load_patch(PATCHES / "dirent-shim")
    outcome = apply_patches(Folder(tree), [patch], patch.spec.edits[0].target, Version("0.3.10"))
    write_changes(tree, outcome.changes)
    build = (tree / PACKAGE / "BUILD").read_text("utf-8")
    return "-I" + re.search(r'"-Iexternal/org_tensorflow/(.+?)"', build)[1]
