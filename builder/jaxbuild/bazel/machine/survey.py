"""Holding a machine against all that a recipe needs of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxbuild.bazel.machine import resources
from jaxbuild.bazel.machine.computer import Computer
from jaxbuild.bazel.machine.cuda import find_cuda, find_cudnn
from jaxbuild.bazel.machine.findings import Finding
from jaxbuild.bazel.machine.windows import find_msvc, find_msys2
from jaxbuild.catalog.machine import Machine, Tool
from jaxbuild.catalog.platforms import Platform
from jaxbuild.errors import MachineLacks


@dataclass(frozen=True)
class Toolchain:
    placeholders: Mapping[str, str]
    """A value for each of `Machine.placeholders`. Paths have forward slashes."""
    environment: Mapping[str, str]
    """To set on top of the user's."""
    warnings: tuple[str, ...]


def require_machine(
    machine: Machine, platform: Platform, computer: Computer, output_root: Path
) -> Toolchain:
    """What the build is to use, or one error that lists all that is lacking."""
    findings = survey(machine, platform, computer, output_root)
    if error := shortfall(platform, findings):
        raise error
    return Toolchain(
        {key: value for found in findings for key, value in found.placeholders.items()},
        {key: value for found in findings for key, value in found.environment.items()},
        tuple(f"{f.name}: {f.detail}. {f.remedy}" for f in findings if f.status == "warning"),
    )


def shortfall(platform: Platform, findings: Sequence[Finding]) -> MachineLacks | None:
    lacking = [finding for finding in findings if finding.status == "lacking"]
    if not lacking:
        return None
    return MachineLacks(
        f"This machine cannot build {platform} from source:"
        + "".join(f"\n  {finding.name}: {finding.detail}" for finding in lacking),
        "\n".join(f"{finding.name}: {finding.remedy}" for finding in lacking),
    )


def survey(
    machine: Machine, platform: Platform, computer: Computer, output_root: Path
) -> list[Finding]:
    """One finding for each need. On the wrong system, what else it has is beside the point."""
    system = _check_system(machine, platform, computer)
    if system.status == "lacking":
        return [system]
    return [system, *_toolchain(machine, computer), *_resources(machine, computer, output_root)]


def _check_system(machine: Machine, platform: Platform, computer: Computer) -> Finding:
    hosts = machine.hosts or (f"{platform.os}-{platform.arch}",)
    if str(computer.host) in hosts:
        return Finding("system", "found", str(computer.host))
    wanted = " or ".join(hosts)
    ways = machine.elsewhere or (f"Run the same command on a {wanted} machine or CI runner.",)
    remedy = ways[0] if len(ways) == 1 else "\n  - ".join(["Do one of these:", *ways])
    return Finding("system", "lacking", f"needs {wanted}; this is {computer.host}", remedy)


def _toolchain(machine: Machine, computer: Computer) -> Iterator[Finding]:
    # A recipe with several hosts needs Windows' tools only on Windows.
    if machine.msvc and computer.host.os == "win":
        yield find_msvc(machine.msvc, machine.plain_vc_folder, computer)
    toolkit = None
    if machine.cuda:
        yield (cuda := find_cuda(machine.cuda, computer))
        toolkit = cuda.placeholders.get("cuda")
    if machine.cudnn:
        yield find_cudnn(machine.cudnn, Path(toolkit) if toolkit else None, computer)
    if machine.msys2 and computer.host.os == "win":
        yield find_msys2(machine.msys2, computer)
    for name, tool in machine.tools.items():
        yield _find_tool(name, tool, computer)


def _find_tool(name: str, tool: Tool, computer: Computer) -> Finding:
    for program in tool.programs:
        if path := computer.which(program):
            return Finding(name, "found", str(path), placeholders={name: path.as_posix()})
    return Finding(name, "lacking", f"PATH has no {' or '.join(tool.programs)}", tool.remedy)


def _resources(machine: Machine, computer: Computer, output_root: Path) -> Iterator[Finding]:
    if machine.symlinks:
        yield resources.check_symlinks()
    if machine.longest_output_root:
        yield resources.check_path_length(machine.longest_output_root, output_root)
    yield resources.check_disk(machine.disk_gb, output_root)
    yield resources.check_memory(machine, computer)
