"""Real Bazel takes the miniature through the whole route. Its own downloads are off."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil
import pytest

from jaxbuild.tools.wheels.provenance import SBOM_GLOB
from tests.helpers.bazel import BAZELISK, fetch_bazelisk
from tests.helpers.miniature import describe_library, flag_diff
from tests.making.source.windows.mingw import GXX

pytestmark = [pytest.mark.registry, pytest.mark.needs("g++")]


def built(result, folder):
    assert result.code == 0, result.out + result.err
    return folder / result.json["wheels"][0]["file"]


def statuses(result):
    return {check["name"]: check["status"] for check in result.json["checks"]}


def actions(result):
    return result.json["wheels"][0]["source"]["actions"]


@pytest.mark.needs("git", "npm")
def test_bazelisk_and_bazel_take_a_commit_to_a_tested_set(
    miniature, bazel, fetcher, server, jaxbuild, tmp_path, monkeypatch
):
    release = server.root / f"bazelbuild/bazelisk/releases/download/v{BAZELISK}"
    release.mkdir(parents=True)
    (release / "bazelisk-linux-amd64").write_bytes(fetch_bazelisk(fetcher))
    # bazelisk is told where Bazel is, so it has no cause to use this.
    monkeypatch.setenv("BAZELISK_FORMAT_URL", "http://127.0.0.1:9/%v")
    monkeypatch.setenv("JAXLIB_NIGHTLY", "1")
    mini = miniature("A")
    mini.publish_bazel(bazel)
    origin = mini.as_commit()
    arguments = [*mini.recipe(origin=origin), "--out", "set", "--json"]
    planned = jaxbuild(*arguments, "--dry-run").json["wheels"][0]

    result = jaxbuild(*arguments)

    wheel = built(result, tmp_path / "set")
    assert wheel.name == planned["file"]
    assert re.fullmatch(
        r"jaxlib-0\.3\.10\+jb\.\d+\.p\w{8}-cp3\d+-cp3\d+-linux_x86_64\.whl", wheel.name
    )
    assert statuses(result)["listing"] == statuses(result)["audit-tags"] == "passed"
    assert describe_library(wheel, tmp_path)["avx"] == "1"
    record = result.json["wheels"][0]
    assert record["source"]["bazel"] == "6.5.0"
    assert "{" not in " ".join(record["command"]) and len(record["command"]) == len(
        planned["command"]
    )
    (launcher,) = (tmp_path / "root").glob("*/bin/bazel")
    assert "bazelisk-linux-amd64" in launcher.read_text()
    with zipfile.ZipFile(wheel) as archive:
        sbom = archive.read(
            next(n for n in archive.namelist() if Path(n).match(SBOM_GLOB))
        ).decode()
    assert origin["commit"] in sbom and "org_tensorflow-" in sbom and str(tmp_path) not in sbom

    second = jaxbuild(*arguments, "--python", "3.10", "--no-smoke", "--out", "other")

    assert describe_library(built(second, tmp_path / "other"), tmp_path)["python"] == "3.10"
    # Only the one file that knows its Python is compiled and linked again.
    assert sum(actions(result).values()) > 20 and sum(actions(second).values()) == 2


@pytest.mark.needs(GXX, "wine")
def test_windows_fails_on_dirent_h_without_the_shim_and_lists_a_folder_with_it(
    miniature, bazel, jaxbuild, tmp_path
):
    mini = miniature("A")
    mini.use_mingw()
    arguments = mini.recipe("win-mini-cpu")
    # That patch's reproducer needs the real jaxlib.
    arguments += ["--bazel", bazel, "--skip-patch", "int64-arange", "--out", "set", "--json"]

    failed = jaxbuild(*arguments, "--skip-patch", "dirent-shim")

    assert failed.code == 4, failed.out
    assert "dirent.h: No such file or directory" in failed.json["error"]["message"]
    assert "dirent-shim" in failed.json["error"]["remedy"]
    assert not (tmp_path / "set").exists()

    result = jaxbuild(*arguments)

    assert built(result, tmp_path / "set").name.endswith("-win_amd64.whl")
    assert result.json["wheels"][0]["patches"] == ["dirent-shim"]
    listing = next(check for check in result.json["checks"] if check["name"] == "listing")
    assert (listing["status"], listing["evidence"]) == ("passed", "emulated")


def test_a_patched_xla_keeps_upstreams_patches_and_users_text_stays_text(
    miniature, bazel, jaxbuild, tmp_path
):
    mini = miniature("E")
    mini.patch("mine", "source:xla", flag_diff("UsersPatch"))
    note = f'"$(touch {tmp_path}/ran); #1 {{python}} `x` a\\\\b"'
    arguments = [*mini.recipe("linux-mini-cuda12"), "--bazel", bazel, "--no-smoke", "--json"]
    arguments += [f"--bazel-option=--copt=-DNOTE={note}", "--cpu-baseline", "default"]
    arguments += ["--bazel-option=--action_env=PATH"]  # This machine may lack /usr/bin/python.

    result = jaxbuild(*arguments, "--out", "set")

    said = describe_library(built(result, tmp_path / "set"), tmp_path)
    assert (said["upstream"], said["user"], said["avx"], said["note"]) == ("1", "1", "0", note)
    assert not (tmp_path / "ran").exists()
    assert [wheel["route"] for wheel in result.json["wheels"]] == ["source"] * 3
    assert result.json["wheels"][2]["file"].endswith("-py3-none-manylinux_2_27_x86_64.whl")


@pytest.mark.optin
@pytest.mark.parametrize("era", "BCDF")
def test_a_local_folder_is_built_in_each_other_era(era, miniature, bazel, jaxbuild, tmp_path):
    mini = miniature(era)
    mini.patch("mine", "source:xla", flag_diff("UsersPatch"))
    arguments = [*mini.recipe(), "--source", mini.tree, "--bazel", bazel, "--no-smoke", "--json"]
    before = {path: path.read_bytes() for path in mini.tree.rglob("*") if path.is_file()}

    result = jaxbuild(*arguments, "--out", "set")

    said = describe_library(built(result, tmp_path / "set"), tmp_path)
    assert (said["user"], said["upstream"]) == ("1", "1" if era == "F" else "0")
    assert result.json["wheels"][0]["source"]["era"] == era
    assert before == {path: path.read_bytes() for path in mini.tree.rglob("*") if path.is_file()}


def test_ctrl_c_ends_every_process_and_the_next_run_carries_on(
    miniature, bazel, jaxbuild, tmp_path
):
    gate = tmp_path / "gate"
    gate.touch()
    arguments = [*miniature("E").recipe(), "--bazel", bazel, "--no-smoke", "--json", "--out", "set"]
    arguments.append(f"--bazel-option=--define=GATE={gate}")
    command = [sys.executable, "-m", "jaxbuild", *map(str, arguments)]
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=default) as process:
        while not (pid := gate.with_suffix(".pid")).exists() or not (text := pid.read_text()):
            assert process.poll() is None
            time.sleep(0.1)
        action = psutil.Process(int(text))
        os.kill(process.pid, signal.SIGINT)
        answer = json.loads(process.communicate(timeout=120)[0])
    assert process.returncode == answer["error"]["code"] == 130
    assert not action.is_running() or action.status() == psutil.STATUS_ZOMBIE
    gate.unlink()

    result = jaxbuild(*arguments)

    built(result, tmp_path / "set")
    assert sum(actions(result).values()) <= 6  # Of 26; the ten kernels' twenty are kept.
