"""Each shipped recipe, with its own options, needs, patches and promises, builds the miniature.

Bazel, nvcc and the audit are real. The source, the machine and the download of Bazel are stand-ins.
The miniature is not jaxlib, so no kernel is run.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.making.source import bazel as launcher
from jaxbuild.making.source import build_folder, source_route
from tests.helpers.machines import Drive
from tests.helpers.miniature import TREE
from tests.making.source.windows.mingw import GXX

pytestmark = [pytest.mark.registry, pytest.mark.needs("g++", GXX)]

BUILDS = [
    "linux-aarch64-cpu 0.4.30 3.11",
    "linux-aarch64-cuda12 0.4.28 3.11",
    "linux-aarch64-cuda12 0.6.2 3.11",
    "linux-aarch64-cuda13 0.10.2 3.11",
    "linux-cpu 0.4.13 3.11",
    "linux-cpu 0.12.1 3.13",
    "linux-cuda12 0.4.30 3.11",
    "linux-cuda12 0.4.34 3.11",
    "linux-cuda12 0.6.2 3.11",
    "linux-cuda13 0.12.1 3.13",
    "linux-iree 0.10.2 3.11",
    "linux-legacy-cuda12 0.6.2 3.11",
    "linux-noavx-cpu 0.12.1 3.13",
    "linux-tpu 0.7.2 3.11",
    "mac-arm64-cpu 0.10.2 3.11",
    "mac-x86_64-cpu 0.4.35 3.11",
    "win-cpu 0.3.10 3.10",
    "win-cpu 0.10.2 3.11",
    "win-cuda11 0.3.7 3.10",
    "win-cuda12 0.4.13 3.11",
    "win-cuda13 0.11.2 3.13",
]
# The tests below that look more closely at one build each.
OTHER_BUILDS = [
    "linux-aarch64-jetson-cuda12 0.6.2",
    "linux-aarch64-jetson-cuda12 0.10.2",
    "linux-cuda13 0.7.2",
    "linux-noavx-cpu 0.10.2",
    "win-cuda12 0.4.11",
]
CANNOT_RUN_HERE = {"linux-neuron": "Its plugin is on AWS's own index, which tests do not reach."}
# What docs/building-from-source.md tells a user to install.
TOOLKITS = {
    "win-cuda11": ("11.1", "8.2.2"),
    "win-cuda12": ("12.1", "8.9.1"),
    "linux-cuda12": ("12.3", "9.1.0"),
    "linux-aarch64-cuda12": ("12.3", "8.9.7"),
}


def prepared_machine(folder, platform, release):
    drive = Drive(folder)
    for name in ("git", "clang", "g++", "python", "python3", "xxd", "xcodebuild"):
        drive.file(f"usr/bin/{name}{'.exe' * (platform.os == 'win')}", "#!/bin/sh\n")
    if toolkit := TOOLKITS.get(platform.name):
        place = () if platform.os == "win" else ("usr/local/cuda", "nvcc")
        drive.cudnn(toolkit[1], drive.cuda(toolkit[0], *place))
    drive.msvc("14.29.30133" if release < Version("0.4") else "14.38.33130", "14.44.35207")
    (drive.msys2("patch", "realpath", "xxd") / "bash.exe").symlink_to("/bin/bash")
    path = os.pathsep.join([str(folder / "usr/bin"), os.environ["PATH"]])
    return drive.computer(
        platform.os, cores=2, arch=platform.arch, glibc=Version("2.35"), PATH=path
    )


@pytest.fixture
def build(miniature, bazel, installer, jaxbuild, monkeypatch, tmp_path):
    survey, release_file = source_route.survey, launcher.release_file

    def build(name, release, python="3.11", *options):
        platform, version = Platform.parse(name), Version(release)
        era = load_catalog().recipe_for(platform, version).source.era_for(version)
        mini, tools = miniature(era.name, release), []
        if "cuda" in name:
            tools.append(installer.conda(["cuda-nvcc-tools 12.9.*", "cuda-nvcc-impl 12.9.*"]))
        if platform.os == "mac" or platform.arch == "aarch64":
            tools.append(installer.conda(["clang 18.*", "lld 18.*"]))
        mini.like_upstream(f"{platform.os}-{platform.arch}", [prefix / "bin" for prefix in tools])
        computer, fetched = prepared_machine(tmp_path / "machine", platform, version), []

        def fetch_origin(repository, *_):
            tree = mini.tree if repository == "jax" else TREE / "xla"
            return mini.serve(tree, "source", f"{repository}.tar.gz", level=1)

        monkeypatch.setattr(build_folder, "fetch_origin", fetch_origin)
        monkeypatch.setattr(source_route, "survey", lambda m, p, _, *a: survey(m, p, computer, *a))
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**12))
        monkeypatch.setattr(launcher, "release_file", lambda v, _: release_file(v, computer.host))
        monkeypatch.setattr(
            launcher, "_fetch_program", lambda file, _: fetched.append(file) or bazel
        )
        wanted = ["--platform", name, "--jax", release, "--python", python, *options]
        result = jaxbuild("wheel", *wanted, "--no-smoke", "--out", "set", "--json")
        faults = [check["detail"] for check in result.json.get("checks", ()) if check["remedy"]]
        assert result.code == 0, "\n".join(faults) or result.out
        assert all(Path("set", wheel["file"]).is_file() for wheel in result.json["wheels"])
        return SimpleNamespace(
            checks={check["name"]: check["detail"] for check in result.json["checks"]},
            compiled=[wheel for wheel in result.json["wheels"] if wheel["route"] == "source"],
            bazel=fetched[-1],
            err=result.err,
        )

    return build


def test_win_cuda12_keeps_the_promises_of_its_own_options(build):
    built = build("win-cuda12", "0.4.11", "3.11", "--gpu-arch=8.6")

    assert built.checks["audit-cpu"] == "jaxlib: it needs a CPU with AVX AVX2"
    assert built.checks["audit-gpu"] == "jaxlib: sm_86"
    assert "gtsv-layout" in built.compiled[0]["patches"]
    assert built.bazel.file == "bazel-5.1.1-windows-x86_64.exe"
    assert "zlibwapi.dll" in built.err


def test_a_bazel_that_the_script_does_not_list_is_fetched_by_the_recipes_hash(build):
    built = build("linux-noavx-cpu", "0.10.2", "3.11", "--from-source")

    assert (built.bazel.file, built.bazel.sha256[:8]) == ("bazel-7.7.0-linux-x86_64", "fe7e799c")
    assert built.checks["audit-cpu"] == "jaxlib: it needs a CPU with no optional CPU feature"


def test_nvcc_compiles_for_the_gpus_that_are_asked_for_and_the_right_cuda(build, tmp_path):
    built = build("linux-cuda13", "0.7.2", "3.11", "--gpu-arch=8.6,compute_90")

    assert built.checks["audit-gpu"].split("; ") == [
        f"jax-cuda13-{part}: sm_86 sm_90 compute_90" for part in ("plugin", "pjrt")
    ]
    (values,) = tmp_path.glob("root/*/o/external/settings/values.bzl")
    assert 'CUDA = "13"' in values.read_text()


@pytest.mark.optin
@pytest.mark.parametrize(("release", "glibc"), [("0.6.2", "2_35"), ("0.10.2", "2_27")])
def test_a_jetsons_wheels_are_held_to_a_glibc_that_the_board_has(build, release, glibc):
    built = build("linux-aarch64-jetson-cuda12", release)

    assert [w["file"].rpartition("-")[2] for w in built.compiled] == [
        f"manylinux_{glibc}_aarch64.whl"
    ] * 2
    assert built.checks["audit-gpu"].count("sm_87") == 2
    assert built.bazel.file == "bazel-7.4.1-linux-arm64"
    assert ("uses Bazel 7.4.1, as the source's own script" in built.err) == (release == "0.10.2")


@pytest.mark.optin
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.libtpu] * ("tpu" in case)) for case in BUILDS]
)
def test_the_recipe_gives_a_set_that_passes_its_audit(build, case):
    built = build(*case.split(), "--from-source")

    assert built.compiled[0]["name"] == "jaxlib"
    assert "audit-cpu" in built.checks


def test_every_recipe_that_can_compile_and_every_era_is_in_these_lists():
    catalog = load_catalog()
    cases = [(Platform.parse(c.split()[0]), Version(c.split()[1])) for c in BUILDS + OTHER_BUILDS]
    tested = [catalog.recipe_for(*case) for case in cases]
    able = [r for r in catalog.recipes if r.source and r.source.buildable(r.wheels)]

    assert {r.platform.name for r in able if r not in tested} == set(CANNOT_RUN_HERE)
    eras = {r.source.era_for(version).name for r, (_, version) in zip(tested, cases, strict=True)}
    assert eras == {era.name for era in able[0].source.eras}
