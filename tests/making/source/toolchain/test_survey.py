from types import SimpleNamespace

import pytest

from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.source_table import HostRequirements
from jaxbuild.making.route import refuse_lacking
from jaxbuild.making.source.prerequisites import survey
from jaxbuild.support.errors import MachineLacks

WIN_CUDA = Platform.parse("win-cuda12")
NEEDS = {
    "elsewhere": ["Use Windows.", "Use WSL2."],
    "msvc": ">=14.29,<14.40",
    "cuda": "==12.1.*",
    "cudnn": ">=8.9.1,<9",
    "msys2": ["patch"],
    "longest_output_root": 5,
    "tools": {"compiler": {"programs": ["clang-19", "clang"], "remedy": "Install LLVM."}},
    "memory_gb": 8,
}


def require_machine(machine, platform, computer, root):
    found = survey(machine, platform, computer, root)
    refuse_lacking(found, "build")
    return SimpleNamespace(
        placeholders={key: value for need in found for key, value in need.placeholders.items()},
        environment={key: value for need in found for key, value in need.environment.items()},
        warnings=[need.name for need in found if need.status == "warning"],
    )


def test_all_that_is_lacking_is_listed_at_once_with_its_remedy(drive):
    machine = HostRequirements(**NEEDS, disk_gb=1e9)
    with pytest.raises(MachineLacks) as caught:
        require_machine(machine, WIN_CUDA, drive.computer(memory_gb=4), drive.root / "jb")
    lacking = ["MSVC", "CUDA", "cuDNN", "MSYS2", "compiler", "disk", "memory"]
    assert [line.split(":")[0].strip() for line in caught.value.message.split("\n")[1:]] == lacking
    assert [line.split(":")[0] for line in caught.value.remedy.split("\n")] == lacking


def test_a_ready_machine_fills_every_placeholder(drive):
    drive.msvc("14.38.33130")
    drive.cudnn("8.9.1", drive.cuda("12.1"))
    drive.msys2("bash", "patch")
    clang = drive.file("LLVM/bin/clang.exe")
    machine, computer = HostRequirements(**NEEDS), drive.computer(PATH=clang.parent)
    toolchain = require_machine(machine, WIN_CUDA, computer, drive.root / "jb")
    assert toolchain.placeholders.keys() == machine.placeholders
    assert toolchain.placeholders["compiler"] == clang.as_posix()
    assert set(toolchain.environment) == {"BAZEL_VC", "BAZEL_VC_FULL_VERSION", "BAZEL_SH", "PATH"}
    assert toolchain.warnings == ["path length"]


def test_the_wrong_system_is_given_the_recipes_ways_on(drive):
    with pytest.raises(MachineLacks, match="needs win-x86_64; this is linux-x86_64") as caught:
        require_machine(HostRequirements(**NEEDS), WIN_CUDA, drive.computer("linux"), drive.root)
    assert caught.value.remedy.endswith("\n  - Use Windows.\n  - Use WSL2.")


def test_a_cross_build_needs_none_of_windows_tools(drive):
    machine = HostRequirements(hosts=["win-x86_64", "linux-x86_64"], msvc=">=14", msys2=["patch"])
    toolchain = require_machine(machine, WIN_CUDA, drive.computer("linux"), drive.root)
    assert (toolchain.placeholders, toolchain.environment) == ({"jobs": "8"}, {})
