import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from uv import find_uv_bin

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.selection import recognize
from jaxbuild.formats.ledger import joined
from jaxbuild.formats.report import KERNELS, Check, Report
from jaxbuild.target import devices
from jaxbuild.target.devices import namespace_command
from jaxbuild.tools.venvs import venv_python
from tests.helpers.environments import environment

pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about a Linux host")


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def stored(lab):
    return json.loads((lab.folder / "out" / "report.json").read_text())


def test_stronger_evidence_joins_a_sets_report_and_weaker_does_not(lab):
    assert lab.build("--no-smoke").json["evidence"] == "inspected"
    assert lab.smoke("out").json["evidence"] == "hardware"
    assert stored(lab)["evidence"] == "hardware"
    lab.recipe(more=f'reports = {list(KERNELS)}\nevidence = "lowered"')
    assert lab.smoke("out").json["evidence"] == "lowered"
    assert stored(lab)["evidence"] == "hardware"


def test_a_failure_joins_the_report_until_a_later_run_passes(lab):
    lab.build()
    lab.recipe("for name in ORDER['reports']: report(name)\nos.abort()")
    assert lab.smoke("out").code == 1
    assert stored(lab)["status"] == "failed"
    lab.recipe()
    assert lab.smoke("out").code == 0
    assert stored(lab)["status"] == "passed"


def test_a_crash_on_the_hardware_is_not_forgotten_by_a_weaker_run(lab):
    lab.build()
    lab.recipe("for name in ORDER['reports']: report(name)\nsys.exit(1)")
    lab.smoke("out")
    lab.recipe(more=f'reports = {list(KERNELS)}\nevidence = "compiled"')
    assert lab.smoke("out").code == 1
    assert stored(lab)["status"] == "failed"


def test_a_patchs_failure_is_not_forgotten_by_a_run_without_that_patch(lab):
    lab.patch()
    lab.build()
    lab.patch("sys.exit(1)")
    lab.smoke("out")
    shutil.rmtree(lab.patches / "answer")
    shutil.rmtree(lab.folder / "out/jaxbuild-checks")
    assert lab.smoke("out").code == 1
    assert stored(lab)["status"] == "failed"


@pytest.mark.parametrize("damage", [{"wheels": []}, {"jax": "one"}])
def test_a_damaged_report_is_bad_input(lab, damage):
    lab.build("--no-smoke")
    (lab.folder / "out" / "report.json").write_text(json.dumps(stored(lab) | damage))
    assert lab.smoke("out").code == 2


def test_evidence_for_other_wheels_is_dropped():
    wheel = {"name": "a", "version": "1", "file": "a.whl", "sha256": "1" * 64, "route": "pin"}
    old = [
        Check(name=n, status="passed", evidence="hardware", detail="", wheels={"a.whl": "2" * 64})
        for n in KERNELS
    ]
    fields = {"platform": "linux-cpu", "jax": "1", "python": "3.11", "status": "passed"}
    report = Report(**fields, evidence="hardware", wheels=[wheel], checks=old)
    assert joined(report, [Check.not_run("solve", "no device")]).evidence == "inspected"


def test_a_set_from_source_is_not_held_to_upstreams_gpus(lab):
    lab.build("--no-smoke")
    lab.recipe(more="[promises.wheels.gpu]\nprojects = ['gadget']\ngpu_architectures = ['sm_75']")
    report = lab.folder / "out" / "report.json"
    report.write_text(report.read_text().replace('"route": "pin"', '"route": "source"'))
    assert lab.smoke("out").code == 0
    report.write_text(report.read_text().replace('"route": "source"', '"route": "pin"'))
    assert lab.smoke("out").checks["audit-gpu"]["status"] == "failed"


def test_a_set_whose_wheel_was_changed_is_refused(lab):
    lab.build("--no-smoke")
    lab.wheel({"gadget/more.py": ""}, folder=lab.folder / "out")
    assert lab.smoke("out").code == 2


def test_require_fails_the_run_and_not_the_set(lab):
    lab.recipe(more=f'reports = {list(KERNELS)}\nevidence = "compiled"')
    lab.build()
    assert lab.smoke("out", "--require", "compiled").code == 0
    result = lab.smoke("out", "--require", "emulated")
    assert (result.code, result.checks["require"]["status"]) == (1, "failed")
    assert stored(lab)["status"] == "passed"


def test_a_plain_folder_is_taken_as_loose_wheels(lab):
    assert lab.smoke(lab.wheel().parent).json["evidence"] == "hardware"


def test_wheels_that_do_not_fit_together_are_not_loaded(lab):
    lab.recipe(f"open({str(lab.folder / 'started')!r}, 'w')")
    result = lab.smoke(lab.wheel(requires=["plugin==1.0"]), lab.wheel(name="plugin", version="1.2"))
    assert (result.code, result.checks["audit-set"]["status"]) == (1, "failed")
    assert result.checks["solve"]["status"] == "not-run"
    assert not (lab.folder / "started").exists()


def test_a_lone_binary_wheel_is_tested_with_its_project(lab, server):
    lab.recipe("import gadget, core", more="[wheels.core]\nfollows = 'gadget'")
    for version in ("1.0", "2.0"):
        lab.wheel(version=version, requires=[f"core=={version}"], folder=server.files)
        lab.wheel(name="core", version=version, folder=server.files)
    result = lab.smoke(lab.wheel(name="core"), "--index-url", server.index)
    assert (result.code, result.checks["own"]["status"]) == (0, "passed")
    assert result.json["notes"] == ["Tested with the unpatched gadget-1.0-py3-none-any.whl."]


@linux_only
@pytest.mark.parametrize(
    ("platform", "remedy"),
    [
        ("mac-arm64-gadget", "on a mac-arm64-gadget machine"),
        ("win-gadget", "apt-get install wine"),
        ("linux-aarch64-gadget", "apt-get install qemu-user-static libc6-arm64-cross"),
    ],
)
def test_what_cannot_run_here_is_not_run_and_says_what_would_help(
    lab, monkeypatch, platform, remedy
):
    monkeypatch.setenv("PATH", "")
    lab.recipe(platform=platform)
    result = lab.smoke(lab.wheel(), "--platform", platform)
    assert (result.code, result.json["evidence"]) == (0, "inspected")
    for name in KERNELS:
        assert (result.checks[name]["status"], result.checks[name]["evidence"]) == ("not-run", None)
        assert remedy in result.checks[name]["remedy"]


@pytest.mark.parametrize(
    ("projects", "platform"),
    [
        (["jax"], "linux-cpu"),
        (["jax", "jaxlib", "numpy"], "linux-cpu"),
        (["jax", "jaxlib", "jax-cuda13-plugin"], "linux-cuda13"),
        (["jax", "jaxlib", "libtpu"], "linux-tpu"),
    ],
)
def test_the_platform_is_told_from_the_projects(projects, platform):
    catalog = load_catalog()
    linux = [p for p in catalog.platforms if (p.os, p.arch) == ("linux", "x86_64")]
    versions = dict.fromkeys(projects, Version("0.7.2"))
    assert recognize(versions, linux, catalog).platform.name == platform


def test_an_environment_is_left_untouched_and_its_patches_are_named(lab):
    lab.patch()
    lab.recipe("import gadget\nfor name in ORDER['reports']: report(name)")
    lab.build("--no-smoke")
    folder = environment(lab.folder / "an env", *(lab.folder / "out").glob("*.whl"))
    before = snapshot(folder)
    for spelling in (folder, venv_python(folder), os.path.relpath(venv_python(folder))):
        result = lab.smoke("--env", spelling)
        assert (result.code, result.json["patches"]) == (0, ["answer"])
        assert result.json["evidence"] == "hardware"
    assert snapshot(folder) == before


@linux_only
def test_an_environment_of_another_architecture_is_not_hardware(lab, monkeypatch):
    """jaxbuild is told that it runs elsewhere, which stands in for binfmt_misc."""
    folder = environment(lab.folder / "env", lab.wheel())
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    result = lab.smoke("--env", folder)
    assert result.json["evidence"] == "emulated"
    assert "emulated on linux-riscv64" in result.checks["solve"]["detail"]


def test_jaxbuild_under_wine_does_not_claim_hardware(lab, monkeypatch):
    monkeypatch.setattr("jaxbuild.checking.runners.own_emulator", lambda: "a stand-in for Wine")
    assert lab.smoke().json["evidence"] == "emulated"


def test_a_stock_environment_with_a_known_fault_gets_the_command(lab):
    lab.patch()
    result = lab.smoke("--env", environment(lab.folder / "env", lab.wheel()))
    assert (result.code, result.json["patches"]) == (1, [])
    assert "jaxbuild wheel --platform" in result.checks["patch:answer"]["remedy"]


def test_an_environment_that_does_not_fit_together_is_not_started(lab):
    lab.recipe(more=f"reports = {list(KERNELS)}\n[wheels.plugin]\nfollows = 'gadget'")
    started = {"early.pth": f"import os; open({str(lab.folder / 'started')!r}, 'w')\n"}
    wheels = lab.wheel(requires=["plugin==1.0"]), lab.wheel(started, "plugin", "1.2")
    result = lab.smoke("--env", environment(lab.folder / "env", *wheels), "--offline")
    assert (result.code, result.checks["audit-set"]["status"]) == (1, "failed")
    assert not (lab.folder / "started").exists()


@linux_only
def test_an_environment_with_libtpu_is_entered_only_inside_a_namespace(lab, monkeypatch):
    """The stand-in for libtpu notes the namespace of every process that could import it."""
    monkeypatch.setattr(devices, "PCI_DEVICES", lab.folder / "no devices")
    (seen := lab.folder / "namespaces").touch()
    note = f"import os; print(os.readlink('/proc/self/ns/net'), file=open({str(seen)!r}, 'a'))\n"
    folder = environment(lab.folder / "env", lab.wheel(), lab.wheel({"a.pth": note}, "libtpu"))
    assert lab.smoke("--env", folder).code == 0
    assert bool(seen.read_text()) == bool(namespace_command())
    assert str(Path("/proc/self/ns/net").readlink()) not in seen.read_text()


def test_bad_input_is_named(lab):
    (lab.folder / "notes.txt").write_text("text")
    (lab.folder / "empty").mkdir()
    for arguments, message in [
        (["--platform", "linux-cpu"], "Name one thing"),
        ([lab.wheel(), "--env", sys.executable], "Name one thing"),
        (["empty"], "holds no report.json"),
        (["gone-1.0-py3-none-any.whl"], "gone-1.0"),
        (["notes.txt"], "notes.txt"),
        ([lab.wheel(name="stranger")], "None of these wheels belongs to a recipe"),
        ([lab.wheel(version="3", tag="cp39-none-any"), "--python", "3.12"], "Try --python 3.9"),
        (["--env", "nowhere"], "There is no Python at nowhere"),
        (["--env", "~no-such-user"], "There is no Python at ~no-such-user"),
        (["--env", find_uv_bin()], "is not a 64-bit CPython"),
        (["--env", environment(lab.folder / "bare")], "installed"),
    ]:
        result = lab.smoke(*arguments)
        assert (result.code, message in result.err) == (2, True), result.err
