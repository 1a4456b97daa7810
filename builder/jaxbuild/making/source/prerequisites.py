"""Checking a machine against all that a recipe needs: tools, disk, memory and paths."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.ranges import VersionRange
from jaxbuild.formats.catalog.source_table import HostRequirements, Tool
from jaxbuild.making.route import Prerequisite
from jaxbuild.making.source.build_folder import unusable_character
from jaxbuild.making.source.machine import (
    HostResources,
    find_cuda,
    find_cudnn,
    find_msvc,
    find_msys2,
)
from jaxbuild.support.files import with_home
from jaxbuild.support.wording import quote
from jaxbuild.tools.processes import run

GB = 10**9
_MOVE = "set --output-root or JAXBUILD_OUTPUT_ROOT to"


def output_root(computer: HostResources, cache_root: Path) -> Path:
    """Bazel's --output_user_root. On Windows every character counts against MSVC's limit."""
    default = computer.root / "jb" if computer.host.os == "win" else cache_root / "bazel"
    if sys.platform != "win32" and computer.host.os != "win" and unusable_character(default):
        default = computer.root / "var" / "tmp" / f"jaxbuild-{os.getuid()}"
    chosen = computer.variable("JAXBUILD_OUTPUT_ROOT")
    return with_home(Path(chosen) if chosen else default).absolute()


def job_count(machine: HostRequirements, computer: HostResources) -> int:
    """One job a core, or fewer if memory is short. Bazel's server takes one job's share."""
    fitting = int(computer.memory / (machine.memory_per_job_gb * GB)) - 1
    return max(1, min(computer.cores, fitting))


def check_memory(machine: HostRequirements, computer: HostResources) -> Prerequisite:
    have, jobs = f"{computer.memory / GB:.1f} GB", job_count(machine, computer)
    if computer.memory < machine.memory_gb * GB:
        return Prerequisite(
            "memory",
            "lacking",
            f"needs {machine.memory_gb:g} GB; found {have}",
            "Use a larger machine, or raise the limit of this container or virtual machine.",
            placeholders={"jobs": str(jobs)},  # --analyze goes on without the memory.
        )
    detail = f"{have} and {computer.cores} cores: --jobs={jobs}"
    return Prerequisite("memory", "found", detail, placeholders={"jobs": str(jobs)})


def check_disk(needed_gb: float, root: Path) -> Prerequisite:
    existing = _nearest_existing(root)
    if not existing or not existing.is_dir() or not os.access(existing, os.W_OK):
        detail = f"{root} cannot be a folder that this user writes to"
        return Prerequisite("disk", "lacking", detail, f"Correct that, or {_MOVE} another folder.")
    free = shutil.disk_usage(existing).free / GB
    detail = f"{free:.1f} GB free for {root}"
    if free >= needed_gb:
        return Prerequisite("disk", "found", detail)
    # An earlier build's outputs may be what took the space, and must not bar resuming it.
    resumed = existing == root and any(root.iterdir())
    return Prerequisite(
        "disk",
        "warning" if resumed else "lacking",
        f"a first build needs {needed_gb:g} GB; found {detail}",
        f"Free some space, or {_MOVE} a folder on a larger disk.",
    )


def _nearest_existing(folder: Path) -> Path | None:
    for path in (folder, *folder.parents):
        if path.exists():
            return path
    return None


def check_path_length(longest: int, root: Path) -> Prerequisite:
    detail = f"the output root {root} has {len(str(root))} characters"
    if len(str(root)) <= longest:
        return Prerequisite("path length", "found", detail)
    return Prerequisite(
        "path length",
        "warning",
        f"{detail}; with over {longest}, paths may pass Windows' limit of 260",
        f"Enabling long paths does not help MSVC: {_MOVE} a short one, such as C:\\jb.",
    )


def check_symlinks() -> Prerequisite:
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "link")
        try:
            link.symlink_to(folder, target_is_directory=True)
            link.readlink()  # Wine reports success and makes nothing.
        except OSError:
            return Prerequisite(
                "symlinks",
                "lacking",
                "this user cannot make symbolic links",
                "Turn on Developer Mode in Windows' settings, or build as an administrator.",
            )
    return Prerequisite("symlinks", "found", "this user can make symbolic links")


def survey(
    machine: HostRequirements,
    platform: Platform,
    computer: HostResources,
    output_root: Path,
    bazel_options: Sequence[str] = (),
) -> list[Prerequisite]:
    """One finding for each need. On the wrong system, what else it has is beside the point."""
    system = _check_system(machine, platform, computer)
    if system.status == "lacking":
        return [system]
    found = [system, *_toolchain(machine, computer)]
    action_path = _action_path(bazel_options, computer, "--action_env")
    host_path = _action_path(bazel_options, computer, "--host_action_env")
    for name, tool in machine.tools.items():
        finding = _find_tool(name, tool, computer, action_path)
        is_found = tool.for_actions and finding.status == "found"
        if is_found and not any(computer.which(program, host_path) for program in tool.programs):
            finding = replace(
                finding,
                status="warning",
                detail=f"{finding.detail} is hidden from the tools that Bazel builds for itself",
                remedy="Add --bazel-option=--host_action_env=PATH.",
            )
        found.append(finding)
    if machine.symlinks:
        found.append(check_symlinks())
    if machine.longest_output_root:
        found.append(check_path_length(machine.longest_output_root, output_root))
    return [*found, check_disk(machine.disk_gb, output_root), check_memory(machine, computer)]


def _check_system(
    machine: HostRequirements, platform: Platform, computer: HostResources
) -> Prerequisite:
    hosts = machine.hosts or (f"{platform.os}-{platform.arch}",)
    if str(computer.host) in hosts:
        return Prerequisite("system", "found", str(computer.host))
    wanted = " or ".join(hosts)
    ways = machine.elsewhere or (f"Run the same command on a {wanted} machine or CI runner.",)
    remedy = ways[0] if len(ways) == 1 else "\n  - ".join(["Do one of these:", *ways])
    return Prerequisite("system", "lacking", f"needs {wanted}; this is {computer.host}", remedy)


def _toolchain(machine: HostRequirements, computer: HostResources) -> Iterator[Prerequisite]:
    # A recipe with several hosts needs Windows' tools only on Windows.
    if machine.msvc and computer.host.os == "win":
        yield find_msvc(machine.msvc, machine.plain_vc_folder, computer)
    toolkit = None
    if machine.cuda:
        cuda = find_cuda(machine.cuda, computer)
        yield cuda
        if cuda.status == "found":
            toolkit = Path(cuda.placeholders["cuda"])
    if machine.cudnn:
        yield find_cudnn(machine.cudnn, toolkit, computer)
    if machine.msys2 and computer.host.os == "win":
        yield find_msys2(machine.msys2, computer)
    if machine.glibc:
        yield _check_glibc(machine.glibc, computer)


def _find_tool(name: str, tool: Tool, computer: HostResources, action_path: str) -> Prerequisite:
    status: Literal["lacking", "warning"] = "lacking" if tool.required else "warning"
    searched = action_path if tool.for_actions else None
    path = None
    for program in tool.programs:
        path = computer.which(program, searched)
        if path:
            break
    if not path:
        where = f"The PATH of Bazel's actions ({searched})" if searched else "PATH"
        return Prerequisite(
            name, status, f"{where} has no {' or '.join(tool.programs)}", tool.remedy
        )
    command = [str(path), *tool.check]
    if tool.check and not run(command, cwd=path.parent, env=computer.environ, timeout=60).ok:
        return Prerequisite(name, status, f"`{quote(command)}` fails", tool.remedy)
    return Prerequisite(name, "found", str(path), placeholders={name: path.as_posix()})


def _action_path(options: Sequence[str], computer: HostResources, flag: str) -> str:
    """Bazel gives its actions a fixed PATH, unless an option names another or passes ours on."""
    path = os.pathsep.join(
        str(computer.root / name) for name in ("bin", "usr/bin", "usr/local/bin")
    )
    for option in options:
        if match := re.fullmatch(rf"{flag}=PATH(?:=(.*))?", option):
            path = match[1] or computer.variable("PATH") or ""
    return path


def _check_glibc(wanted: VersionRange, computer: HostResources) -> Prerequisite:
    if computer.glibc and computer.glibc in wanted:
        return Prerequisite("glibc", "found", str(computer.glibc))
    return Prerequisite(
        "glibc",
        "lacking",
        f"needs {wanted}, or the wheels will not load on their target; found {computer.glibc}",
        "Add --container, or build on the target's own system.",
    )
