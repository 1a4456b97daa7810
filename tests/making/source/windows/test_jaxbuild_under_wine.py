"""jaxbuild itself, run by Windows Python under Wine, against jaxbuild run here."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.request import Request
from jaxbuild.formats.wheel_set import EnvironmentSpec
from jaxbuild.making.planner import plan_for
from jaxbuild.support.files import sha256_of
from jaxbuild.support.host import Host, Python
from jaxbuild.tools.venvs import InstallTarget
from tests.checking.diagnosis.samples import ACTION, DIRENT, failed
from tests.helpers.commands import current_cache
from tests.helpers.environments import installer_for
from tests.helpers.miniature import HELPER, Miniature, flag_diff
from tests.helpers.wheels import make_wheel
from tests.making.source.windows.mingw import GCC, compile_

pytestmark = [pytest.mark.registry, pytest.mark.needs("wine", GCC)]

ROOT = Path(__file__).parents[4]
WIN_CPU = Platform.parse("win-cpu")
START = """\
import os, sys
os.add_dll_directory(sys.argv.pop(1))
from jaxbuild.cli.main import main
main()
"""


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    source = Path(__file__).with_name("process_prng.c")
    done = compile_(GCC, "-shared", source, "-ladvapi32", "-o", "bcryptprimitives.dll", cwd=folder)
    assert done.ok, done.tail
    return folder


@pytest.fixture
def windows_jaxbuild(wine, runner, libraries, fetcher, tmp_path):
    """Runs this checkout with its dependencies for Windows, a cache of its own, and no index."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    contents = EnvironmentSpec((), requires=tuple(project["dependencies"]))
    target = InstallTarget(Path(sys.executable), Python(3, 11), WIN_CPU)
    site = installer_for(fetcher).environment(contents, target)
    env = {
        "PYTHONPATH": ";".join(map(on_drive_z, (ROOT / "builder", site))),
        "JAXBUILD_OUTPUT_ROOT": "",
        "PYTHONDONTWRITEBYTECODE": "",  # Compiling on every start is slow under Wine.
        "JAXBUILD_CACHE": on_drive_z(tmp_path / "cache de Zoé"),
        "PIP_CONFIG_FILE": "nul",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": "",
        "PYTHONIOENCODING": "utf-8",
    }
    python = (runner.interpreter, "-c", START, on_drive_z(libraries))
    return lambda *arguments, **options: wine(*python, *arguments, env=env, **options)


def test_the_plan_for_win_cuda12_is_the_same(windows_jaxbuild, jaxbuild):
    command = ("wheel", "--platform", "win-cuda12", "--python", "3.11", "--dry-run", "--json")
    there = windows_jaxbuild(*command, "--offline")
    assert there.code == 0, there.err
    assert there.json == jaxbuild(*command).json
    assert [wheel["route"] for wheel in there.json["wheels"]] == ["sdist", "source"]


def test_doctor_lists_what_wine_lacks(windows_jaxbuild):
    result = windows_jaxbuild("doctor", "--platform", "win-cuda12", "--json")
    assert result.code == 3, result.err
    status = {finding["name"]: finding["status"] for finding in result.json["findings"]}
    assert {status[name] for name in ("MSVC", "CUDA", "cuDNN", "MSYS2", "git")} == {"lacking"}
    assert {status[name] for name in ("system", "path length")} == {"found"}
    assert "long paths" in status


def test_auto_asks_windows_for_the_cpus_features(windows_jaxbuild):
    result = windows_jaxbuild("show", "auto", "--json")
    assert result.json["platform"] == "win-cpu", result.err


def test_a_build_lists_the_same_before_it_downloads_anything(windows_jaxbuild):
    result = windows_jaxbuild("wheel", "--platform", "win-cuda12", "--offline")
    assert result.code == 3, result.err
    assert all(f"\n  {name}: " in result.err for name in ("MSVC", "CUDA", "cuDNN", "MSYS2"))


@pytest.mark.optin
def test_the_real_0_4_13_set_has_the_same_bytes(windows_jaxbuild, jaxbuild, fetcher, tmp_path):
    """jaxlib is repacked, and jax is built from its sdist."""
    request = Request(WIN_CPU, "0.4.13", Python(3, 11))
    plan = plan_for(request, load_catalog(), fetcher, current_cache(), Host.current())
    links = tmp_path / "fichiers reçus"
    links.mkdir()
    for file in fetcher.fetch_all([file for wheel in plan.wheels for file in wheel.inputs]):
        shutil.copy(file, links)
    command = ("wheel", "--platform=win-cpu", "--jax=0.4.13", "--python=3.11", "--no-smoke")

    there = windows_jaxbuild(*command, "--find-links", links.name, "--out", "là-bas", "--json")
    assert there.code == 0, there.err
    assert jaxbuild(*command, "--out", "here").code == 0

    def hashes(folder):
        names = [wheel["file"] for wheel in there.json["wheels"]]
        return {name: sha256_of(tmp_path / folder / name) for name in names}

    assert [wheel["route"] for wheel in there.json["wheels"]] == ["sdist", "repack"]
    assert hashes("là-bas") == hashes("here")


def test_explain_reads_a_powershell_log_from_a_pipe(windows_jaxbuild):
    log = failed(ACTION, DIRENT).replace("\n", "\r\n").encode("utf-16")
    result = windows_jaxbuild("explain", "-", "--json", stdin=log)
    assert result.json["name"] == "posix-header"


def test_the_audit_of_a_linux_wheel_is_the_same(windows_jaxbuild, jaxbuild, fetcher):
    file = "jax_cuda12_plugin-0.7.2-cp311-cp311-manylinux_2_27_x86_64.whl"
    wheel = fetcher.fetch(
        next(f for f in fetcher.indexes.files("jax-cuda12-plugin") if f.file == file)
    )
    there = windows_jaxbuild("audit", on_drive_z(wheel), "--json")
    assert there.code == 0, there.err
    here = jaxbuild("audit", wheel, "--json").json["checks"]
    assert there.json["checks"] == [check | {"host": "win-x86_64"} for check in here]


def test_the_source_route_runs_with_a_stand_in_for_bazel(
    windows_jaxbuild, libraries, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"https://github.com/={server.url}/")
    files = {"jaxlib/listing.dll": (libraries / "bcryptprimitives.dll").read_bytes()}
    wheel = make_wheel(tmp_path, "jaxlib", "0.7.2", files, tag="cp311-cp311-win_amd64")
    source = Path(__file__).with_name("stand_in_bazel.c")
    defines = [f'-DWHEEL="Z:{wheel}"', f'-DNAME="{wheel.name}"']
    assert compile_(GCC, source, *defines, "-o", "bazel.exe", cwd=tmp_path).ok
    mini = Miniature(tmp_path / "mini", server.root, "E")
    mini.patch("mine", "source:xla", flag_diff("UsersPatch"))
    compiler = tmp_path / "VC/Tools/MSVC/14.29.30133/bin/Hostx64/x64/cl.exe"
    compiler.parent.mkdir(parents=True)
    compiler.touch()
    monkeypatch.setenv("BAZEL_VC", on_drive_z(tmp_path / "VC"))
    clang = {"programs": ["cmd"], "remedy": "The miniature needs none."}
    needs = {"msys2": [], "symlinks": False, "tools": {"clang": clang}}
    arguments = mini.recipe("win-mini-cpu", machine=needs | {"disk_gb": 0, "memory_gb": 0})

    result = windows_jaxbuild(
        *arguments, "--bazel=bazel.exe", "--output-root=root", "--no-smoke", "--json"
    )

    assert result.code == 0, result.out + result.err
    (built,) = result.json["wheels"]
    assert built["source"]["actions"] == {"local": 2} and built["patches"] == ["mine"]
    assert not any("\\" in word for word in built["command"])
    (helper,) = tmp_path.glob(f"root/*/r/xla/{HELPER}")
    assert helper.read_text().count("return 1") == 2
