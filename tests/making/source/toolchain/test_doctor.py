import sys

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.making.source.machine import HostResources

pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks at a Linux host")


@pytest.fixture
def on_windows(drive, monkeypatch, tmp_path):
    """The drive's folders stand in for Windows, with disk to spare."""
    git = drive.file("Git/cmd/git.exe")
    computer = drive.computer(PATH=git.parent, JAXBUILD_OUTPUT_ROOT=tmp_path / "jb")
    monkeypatch.setattr(HostResources, "current", lambda: computer)
    usage = type("Usage", (), {"free": 10**12})
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    return drive


def statuses(result):
    return {finding["name"]: finding["status"] for finding in result.json["findings"]}


@linux_only
def test_on_linux_win_cuda12_gives_the_three_ways_on(jaxbuild):
    result = jaxbuild("doctor", "--platform", "win-cuda12")
    assert result.code == 3
    for way in ("Windows machine", "runner", "--platform win-cuda13", "WSL2"):
        assert -1 < result.out.find("--jax 0.4.11 --prebuilt") < result.out.find(way)


def test_a_bare_windows_lacks_the_whole_toolchain(jaxbuild, on_windows):
    result = jaxbuild("doctor", "--platform", "win-cuda12", "--json")
    lacking = [f for f in result.json["findings"] if f["status"] == "lacking"]
    assert (result.code, result.json["ready"], result.json["jax"]) == (3, False, "0.4.11")
    assert [finding["name"] for finding in lacking] == ["MSVC", "CUDA", "cuDNN", "MSYS2"]
    assert all(finding["remedy"] for finding in lacking)


@linux_only
def test_the_machine_of_the_manual_is_ready(jaxbuild, on_windows):
    on_windows.msvc("14.38.33130", "14.44.35207")
    on_windows.cudnn("8.9.1", on_windows.cuda("12.1"))
    on_windows.msys2("bash", "patch", "realpath")
    result = jaxbuild("doctor", "--platform", "win-cuda12")
    assert result.code == 0, result.out
    assert "toolset 14.38.33130" in result.out


def test_the_release_and_the_option_decide_whether_a_compiler_is_needed(jaxbuild, on_windows):
    published = jaxbuild("doctor", "--platform", "win-cpu")
    assert published.code == 0
    assert "needs no compiler" in published.out
    for options in (["--jax", "0.3.10"], ["--from-source"]):
        result = jaxbuild("doctor", "--platform", "win-cpu", *options, "--json")
        assert (result.code, result.json["from_source"]) == (3, ["jaxlib"])
        assert "CUDA" not in statuses(result)


def test_a_long_output_root_is_a_warning(jaxbuild, on_windows):
    result = jaxbuild("doctor", "--platform=win-cuda12", "--output-root", "x" * 120, "--json")
    assert statuses(result)["path length"] == "warning"


def test_an_output_root_that_the_build_would_refuse_is_lacking(jaxbuild, on_windows):
    result = jaxbuild("doctor", "--platform=win-cuda12", "--output-root", "my builds", "--json")
    assert statuses(result)["output root"] == "lacking"


@linux_only
@pytest.mark.parametrize(
    ("platform", "name", "advice"),
    [("win-cpu", "runner", "wine"), ("linux-tpu", "network namespace", "unshare")],
)
def test_what_would_raise_the_evidence_is_optional(jaxbuild, monkeypatch, platform, name, advice):
    monkeypatch.setenv("PATH", "")
    result = jaxbuild("doctor", "--platform", platform, "--json")
    [finding] = [finding for finding in result.json["findings"] if finding["name"] == name]
    assert (result.code, finding["status"]) == (0, "optional")
    assert advice in finding["remedy"]


@pytest.mark.parametrize("platform", load_catalog().platform_names)
def test_every_platform_is_examined_with_no_index(jaxbuild, monkeypatch, platform):
    monkeypatch.setenv("PATH", "")
    result = jaxbuild("doctor", "--platform", platform, "--json")
    assert result.code == (0 if result.json["ready"] else 3)
    assert result.json["findings"]


def test_a_release_with_no_recipe_is_told_what_exists(jaxbuild):
    result = jaxbuild("doctor", "--platform", "win-cuda12", "--jax", "0.7.2")
    assert result.code == 2
    assert "0.4.11" in result.err
    assert "win-cuda13" in result.err


@linux_only
@pytest.mark.parametrize(
    "options",
    [
        ["--platform=linux-noavx-cpu", "--from-source"],
        ["--platform=linux-noavx-cpu", "--jax=0.5.2", "--from-source"],  # It has jaxlib 0.5.1.
        ["--platform=linux-cpu", "--from-source"],
    ],
)
def test_git_is_needed_where_the_source_is_a_commit(jaxbuild, monkeypatch, options):
    monkeypatch.setenv("PATH", "")
    result = jaxbuild("doctor", *options, "--json")
    assert (result.code, statuses(result).get("git")) == (3, "lacking")


def test_a_build_that_cannot_be_planned_is_not_approved(jaxbuild):
    result = jaxbuild("doctor", "--platform=linux-cpu", "--from-source", "--jax=0.2.0")
    assert result.code == 2


@pytest.fixture
def needs(jaxbuild, drive, monkeypatch, tmp_path):
    """What doctor finds for a build from source, on the drive as a machine of that platform."""

    def needs(name, release, glibc="2.35", path=""):
        system = Platform.parse(name)
        variables = {"PATH": path, "JAXBUILD_OUTPUT_ROOT": tmp_path / "jb"}
        computer = drive.computer(system.os, arch=system.arch, glibc=Version(glibc), **variables)
        monkeypatch.setattr(HostResources, "current", lambda: computer)
        wanted = ["--platform", name, "--jax", release, "--from-source", "--json"]
        return statuses(jaxbuild("doctor", *wanted))

    return needs


@linux_only
def test_what_bazels_actions_start_must_be_on_their_own_path(needs, drive):
    elsewhere = drive.file("venv/bin/python", "#!/bin/sh\n").parent
    drive.file("venv/bin/xxd")
    assert needs("linux-cuda12", "0.6.2", path=elsewhere)["python_for_nvcc"] == "lacking"
    assert needs("linux-cpu", "0.9.0", path=elsewhere)["xxd"] == "lacking"
    assert not {"xxd", "python_for_nvcc"} & needs("linux-cpu", "0.8.3").keys()

    drive.file("usr/local/bin/python", "#!/bin/sh\nexit 1")  # As one without `pipes` does.
    drive.file("usr/bin/xxd")
    assert needs("linux-cuda12", "0.6.2")["python_for_nvcc"] == "found"
    assert needs("linux-cuda12", "0.4.30")["python_for_nvcc"] == "lacking"
    assert needs("linux-cpu", "0.9.0")["xxd"] == "found"


@linux_only
@pytest.mark.parametrize(
    ("release", "cuda", "cudnn", "lacking"),
    [
        ("0.4.28", "12.3", "8.9.7", []),
        ("0.4.28", "12.8", "9.1.0", ["CUDA", "cuDNN"]),
        ("0.4.30", "12.3", "8.9.7", ["cuDNN"]),
        ("0.4.31", "12.0", "9.0.0", ["CUDA", "cuDNN"]),
    ],
)
def test_an_installed_cuda_and_cudnn_must_suit_the_release(
    needs, drive, release, cuda, cudnn, lacking
):
    drive.cudnn(cudnn, drive.cuda(cuda, "usr/local/cuda", "nvcc"))
    found = needs("linux-cuda12", release)
    assert [name for name in ("CUDA", "cuDNN") if found[name] == "lacking"] == lacking


def test_a_jetsons_wheels_are_not_built_with_a_newer_glibc_than_the_boards(needs):
    jetson = "linux-aarch64-jetson-cuda12"
    assert needs(jetson, "0.6.2", "2.39")["glibc"] == "lacking"
    assert needs(jetson, "0.6.2", "2.35")["glibc"] == "found"
    assert "glibc" not in needs(jetson, "0.10.2", "2.39")


@linux_only
def test_a_mac_with_only_the_command_line_tools_is_warned(needs, drive):
    folder = drive.file("usr/bin/xcodebuild", "#!/bin/sh\nexit 1").parent
    assert needs("mac-arm64-cpu", "0.6.2", path=folder)["xcode"] == "warning"
    drive.file("usr/bin/xcodebuild", "#!/bin/sh\n")
    assert needs("mac-arm64-cpu", "0.6.2", path=folder)["xcode"] == "found"


def test_windows_is_warned_that_cudnn_needs_zlib(needs, drive):
    assert needs("win-cuda12", "0.4.11")["zlib"] == "warning"
    assert (
        needs("win-cuda12", "0.4.11", path=drive.file("z/zlibwapi.dll").parent)["zlib"] == "found"
    )
