"""Disk, memory, the right to make symlinks, and the length of the output root."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from jaxbuild.bazel.machine.computer import Computer
from jaxbuild.bazel.machine.findings import Finding
from jaxbuild.bazel.workplace import unusable_character
from jaxbuild.catalog.machine import Machine
from jaxbuild.support.files import with_home

GB = 10**9
_MOVE = "set --output-root or JAXBUILD_OUTPUT_ROOT to"


def output_root(computer: Computer, cache_root: Path) -> Path:
    """Bazel's --output_user_root. On Windows every character counts against MSVC's limit."""
    default = computer.root / "jb" if computer.host.os == "win" else cache_root / "bazel"
    if sys.platform != "win32" and computer.host.os != "win" and unusable_character(default):
        default = computer.root / "var" / "tmp" / f"jaxbuild-{os.getuid()}"
    return with_home([*computer.folders("JAXBUILD_OUTPUT_ROOT"), default][0]).absolute()


def job_count(machine: Machine, computer: Computer) -> int:
    """One job a core, or fewer if memory is short. Bazel's server takes one job's share."""
    fitting = int(computer.memory / (machine.memory_per_job_gb * GB)) - 1
    return max(1, min(computer.cores, fitting))


def check_memory(machine: Machine, computer: Computer) -> Finding:
    have, jobs = f"{computer.memory / GB:.1f} GB", job_count(machine, computer)
    if computer.memory < machine.memory_gb * GB:
        return Finding(
            "memory",
            "lacking",
            f"needs {machine.memory_gb:g} GB; found {have}",
            "Use a larger machine, or raise the limit of this container or virtual machine.",
        )
    detail = f"{have} and {computer.cores} cores: --jobs={jobs}"
    return Finding("memory", "found", detail, placeholders={"jobs": str(jobs)})


def check_disk(needed_gb: float, root: Path) -> Finding:
    existing = next((path for path in (root, *root.parents) if path.exists()), None)
    if not existing or not existing.is_dir() or not os.access(existing, os.W_OK):
        detail = f"{root} cannot be a folder that this user writes to"
        return Finding("disk", "lacking", detail, f"Correct that, or {_MOVE} another folder.")
    free = shutil.disk_usage(existing).free / GB
    detail = f"{free:.1f} GB free for {root}"
    if free >= needed_gb:
        return Finding("disk", "found", detail)
    # An earlier build's outputs may be what took the space, and must not bar resuming it.
    resumed = existing == root and any(root.iterdir())
    return Finding(
        "disk",
        "warning" if resumed else "lacking",
        f"a first build needs {needed_gb:g} GB; found {detail}",
        f"Free some space, or {_MOVE} a folder on a larger disk.",
    )


def check_path_length(longest: int, root: Path) -> Finding:
    detail = f"the output root {root} has {len(str(root))} characters"
    if len(str(root)) <= longest:
        return Finding("path length", "found", detail)
    return Finding(
        "path length",
        "warning",
        f"{detail}; with over {longest}, paths may pass Windows' limit of 260",
        f"Enabling long paths does not help MSVC: {_MOVE} a short one, such as C:\\jb.",
    )


def check_symlinks() -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "link")
        try:
            link.symlink_to(folder, target_is_directory=True)
            link.readlink()  # Wine reports success and makes nothing.
        except OSError:
            return Finding(
                "symlinks",
                "lacking",
                "this user cannot make symbolic links",
                "Turn on Developer Mode in Windows' settings, or build as an administrator.",
            )
    return Finding("symlinks", "found", "this user can make symbolic links")
