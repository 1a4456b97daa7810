import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from jaxbuild.target.devices import namespace_command
from jaxbuild.tools.venvs import venv_python
from tests.helpers.demo import write
from tests.helpers.kits import grade, make_kit, run_kit
from tests.helpers.lab import ALL_PASS, KERNELS
from tests.workflows.test_smoke import environment, snapshot, stored

pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about a Linux machine")


def build(lab, server, requires=(), files=None, **wheel):
    """A set that has not been run yet, with its dependencies on `server`."""
    lab.wheel(files, requires=requires, folder=server.files, **wheel)
    where = ("--platform", lab.platform, "--out", "out", "--index-url", server.index)
    built = lab.run("wheel", *where, "--no-smoke")
    assert built.code == 0, built.err


def edit_results(kit, change):
    results = json.loads((kit / "results.json").read_text())
    change(results)
    (kit / "results.json").write_text(json.dumps(results))


@pytest.fixture
def kit(lab):
    lab.recipe(f"import gadget\nassert not os.getenv('BROKEN'), 'wrong sum'\n{ALL_PASS}")
    lab.build("--no-smoke")
    return make_kit(lab)


def test_a_kit_runs_anywhere_and_its_results_join_the_report(lab, server):
    lab.patch()
    lab.recipe(f"import gadget, helper\n{ALL_PASS}")
    lab.wheel(name="helper", version="2.0", folder=server.files)
    build(lab, server, ["helper"])
    kit = make_kit(lab, "--index-url", server.index).rename(lab.folder / "moved képt")
    for gone in (lab.recipes, lab.patches, server.files, os.environ["JAXBUILD_CACHE"]):
        shutil.rmtree(gone)
    ran = run_kit(kit)
    assert (ran.code, "probe own: 3 passed" in ran.out) == (0, True), ran.err
    result = grade(lab, kit)
    assert (result.code, stored(lab)["evidence"]) == (0, "hardware")
    assert result.checks["install"]["packages"] == {"helper": "2.0"}
    for name in ("patch:answer", "patched-modules"):
        assert result.checks[name]["status"] == "passed"
    assert str(lab.folder) not in (kit / "kit.json").read_text()


def test_a_kit_changes_nothing_outside_its_folder(lab):
    writes = "import pathlib, tempfile\ntempfile.mkstemp()\n(pathlib.Path.home() / 'x').touch()"
    lab.recipe(f"{writes}\nopen('here', 'w')\n{ALL_PASS}")
    lab.build("--no-smoke")
    kit, python = make_kit(lab), venv_python(environment(lab.folder / "env"))
    (home := lab.folder / "home").mkdir()
    before = snapshot(lab.folder)
    env = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(home))
    assert run_kit(kit, python=[python], env=env).code == 0
    after = snapshot(lab.folder)
    assert {path for path in after if after[path] != before.get(path)} == {
        kit,
        kit / "results.json",
    }


def test_the_packages_of_the_python_that_runs_a_kit_stay_out_of_it(lab):
    lab.recipe("import pytest", more="")
    lab.build("--no-smoke")
    ran = run_kit(make_kit(lab), env={"PYTHONPATH": str(Path(pytest.__file__).parent.parent)})
    assert (ran.code, "No module named 'pytest'" in ran.out) == (1, True)


def test_a_failure_far_away_fails_the_set_and_older_results_do_not_clear_it(lab, kit):
    assert run_kit(kit, "--results", lab.folder / "older.json").code == 0
    assert run_kit(kit, env={"BROKEN": "1"}).code == 1
    assert "wrong sum" in grade(lab, kit).checks["solve"]["detail"]
    assert lab.jaxbuild("smoke", "out", "--results", "older.json").code == 1
    assert stored(lab)["status"] == "failed"
    run_kit(kit)
    assert (grade(lab, kit).code, stored(lab)["status"]) == (0, "passed")


def test_results_from_other_wheels_are_refused(lab, kit):
    run_kit(kit)
    lab.patch()
    lab.build("--no-smoke")
    before = stored(lab)
    result = grade(lab, kit)
    assert (result.code, "from other wheels" in result.err) == (2, True)
    assert stored(lab) == before


def test_results_that_do_not_fit_are_refused(lab, kit):
    run_kit(kit)
    whole = (kit / "results.json").read_text()
    for change, message in [
        (lambda r: r["machine"].update(arch="riscv64"), "riscv64"),
        (lambda r: r["machine"].update(python="3.8"), "from Python 3.8"),
        (lambda r: r["outcome"]["results"].clear(), "nothing for 'probe own'"),
        (lambda r: r["kit"].update(checks="other"), "another recipe"),
        (lambda r: r.update(schema=2), "is not a kit's results"),
    ]:
        (kit / "results.json").write_text(whole)
        edit_results(kit, change)
        result = grade(lab, kit)
        assert (result.code, message in result.err) == (2, True), result.err
    (kit / "results.json").write_text(whole[:-9])
    assert (grade(lab, kit).code, stored(lab)["evidence"]) == (2, "inspected")
    (kit / "results.json").write_text(whole, encoding="utf-16")  # As PowerShell saves it.
    assert grade(lab, kit).code == 0


def test_an_emulated_machine_does_not_give_hardware_evidence(lab, kit):
    run_kit(kit)
    edit_results(kit, lambda results: results["machine"].update(emulator="a stand-in for Rosetta"))
    result = grade(lab, kit)
    assert result.json["evidence"] == "emulated"
    assert result.checks["solve"]["detail"] == "a stand-in for Rosetta"


def test_the_device_of_the_far_machine_decides_what_runs(lab, server):
    node = lab.folder / "gadget0"
    lab.recipe(
        f"import importlib.util\n{ALL_PASS}\n"
        "assert bool(importlib.util.find_spec('runtime')) == ORDER['device']",
        checks=f"device = {{ name = 'gadget card', paths = ['{node}'] }}",
    )
    lab.wheel(name="runtime", folder=server.files)
    build(lab, server, ["runtime; extra == 'vendor'"], extras=["vendor"])
    kit = make_kit(lab, "--index-url", server.index)
    assert "no gadget card" in run_kit(kit).out
    result = grade(lab, kit)
    assert (result.code, result.json["evidence"]) == (0, "compiled")
    node.touch()
    run_kit(kit)
    node.unlink()
    result = grade(lab, kit)
    assert (result.code, result.json["evidence"]) == (0, "hardware")


@pytest.mark.parametrize("name", ["wheels/*.whl", "checks/*/*.py", "kit.json"])
def test_a_kit_that_was_damaged_on_its_way_runs_nothing(kit, name):
    (file,) = kit.glob(name)
    file.write_bytes(file.read_bytes()[:-5])
    ran = run_kit(kit)
    assert (ran.code, "missing or damaged" in ran.err) == (2, True)
    assert not (kit / "results.json").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"python": "3.8"}, "Run it with python3.8"),
        ({"system": ["win32", "riscv64"]}, "This kit is for"),
        pytest.param({"glibc": [9, 0]}, "need glibc 9.0", marks=linux_only),
    ],
)
def test_a_kit_says_when_it_is_on_the_wrong_machine(kit, change, message):
    write(kit / "kit.json", json.dumps(json.loads((kit / "kit.json").read_text()) | change))
    ran = run_kit(kit)
    assert (ran.code, message in ran.err, "Traceback" in ran.err) == (3, True, False)


@linux_only
def test_a_build_through_via_takes_the_dependencies_for_the_oldest_system(lab, server):
    def add(name, version, glibc):
        tag = f"py3-none-manylinux_{glibc}_{os.uname().machine}"
        return lab.wheel(name=name, version=version, tag=tag, folder=server.files).name

    wanted = {add("helper", "1.0", "2_17"), add("other", "1.0", "2_27")}
    add("helper", "2.0", "2_34")
    lab.wheel(requires=["helper", "other"], folder=server.files)
    where = ("--platform", lab.platform, "--out", "out", "--index-url", server.index)
    built = lab.run("wheel", *where, "--via", "env", "--via-python", sys.executable)
    assert {other["file"] for other in built.json["dependencies"] if other["tested"]} == wanted
    kit = make_kit(lab, "--index-url", server.index)
    assert {path.name for path in kit.glob("wheels/*linux*")} == wanted
    assert json.loads((kit / "kit.json").read_text())["glibc"] == [2, 27]


@linux_only
def test_a_wheels_programs_and_data_folders_are_installed(lab, server):
    files = {"gadget/tool": "#!/bin/sh\nexit 0\n", "gadget-1.0.data/purelib/more.py": ""}
    lab.recipe("import gadget, more\nassert not os.system(gadget.__path__[0] + '/tool')", more="")
    build(lab, server, files=files)
    assert run_kit(make_kit(lab)).code == 0


def test_a_kit_installs_the_set_offline_with_pip(lab, server):
    lab.patch()
    lab.wheel(name="helper", folder=server.files)
    build(lab, server, ["helper"])
    kit = make_kit(lab, "--index-url", server.index)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", lab.folder / "site"]
    subprocess.run([*pip, "-r", kit / "requirements.txt"], check=True)
    assert (lab.folder / "site/gadget/__init__.py").read_text().startswith("answer = 42\n")
    assert (lab.folder / "site/helper").is_dir()


def test_a_kit_replaces_only_an_earlier_kit(lab, kit):
    write(kit / "wheels" / "mine.txt", "keep")
    lab.patch()
    lab.build("--no-smoke")
    make_kit(lab)
    assert (kit / "wheels" / "mine.txt").exists()
    assert run_kit(kit).code == 0
    for out in ("out", "out/report.json"):
        assert lab.jaxbuild("kit", "out", "--out", out).code == 2


def test_the_users_tests_travel_in_a_kit(lab, server):
    lab.patch()
    lab.wheel(name="addon", folder=server.files)
    build(lab, server)
    write(
        lab.folder / "tests/mine.py", "import addon, gadget, sums\nassert gadget.answer == sums.X"
    )
    write(lab.folder / "tests/sums.py", "X = 41")
    write(lab.folder / "tests/secrets.json", "{}")
    kit = make_kit(lab, "--index-url", server.index, "--with", "addon", "--check", "tests/mine.py")
    shutil.rmtree(lab.folder / "tests")
    assert not list(kit.rglob("secrets.json"))
    assert run_kit(kit).code == 1
    checks = grade(lab, kit).checks
    assert checks["with:addon"]["status"] == "passed"
    assert "our patches are the cause" in checks["check:mine"]["detail"]


@pytest.fixture
def small_kit(lab, server):
    """Of a set with a patched gadget, and an unchanged core that needs a helper."""
    lab.patch()
    lab.recipe(
        f"import gadget, core, helper\nassert gadget.answer == 42\n{ALL_PASS}",
        more=f"{KERNELS}[wheels.core]\nfollows = 'gadget'",
    )
    lab.wheel(name="core", requires=["helper>=2"], folder=server.files)
    build(lab, server, ["core==1.0"])
    return make_kit(lab, "--changed-only")


def python_with(lab, *wheels):
    return [venv_python(environment(lab.folder / "vendor", *wheels))]


def test_changed_only_takes_the_rest_from_the_python_that_runs_it(lab, server, small_kit):
    assert [path.name[:13] for path in small_kit.glob("wheels/*")] == ["gadget-1.0+jb"]
    others = lab.wheel(name="helper", version="2.5"), lab.wheel(name="private")
    python = python_with(lab, *server.files.glob("*.whl"), *others)
    before = snapshot(lab.folder / "vendor")
    assert run_kit(small_kit, python=python).code == 0
    assert snapshot(lab.folder / "vendor") == before
    result = grade(lab, small_kit)
    assert (result.code, result.json["evidence"]) == (0, "hardware")
    assert result.checks["install"]["detail"] == "with helper 2.5"


@pytest.mark.parametrize("fault", ["absent", "rebuilt", "hidden"])
def test_changed_only_refuses_files_that_are_not_the_sets_own(lab, server, small_kit, fault):
    rebuilt = lab.wheel({"core/__init__.py": "answer = 40\n"}, "core")
    wheels = {"absent": [], "rebuilt": [rebuilt], "hidden": server.files.glob("core*")}[fault]
    write(lab.folder / "module/core/__init__.py", "")
    env = {"PYTHONPATH": str(lab.folder / "module")} if fault == "hidden" else {}
    ran = run_kit(small_kit, python=python_with(lab, *wheels), env=env)
    assert (ran.code, "does not have the set's core-1.0" in ran.err) == (3, True)


def test_changed_only_does_not_blame_the_wheels_for_what_that_python_lacks(lab, server, small_kit):
    run_kit(small_kit, python=python_with(lab, *server.files.glob("core*")))
    result = grade(lab, small_kit)
    assert (result.code, "lacks helper>=2" in result.err) == (3, True)
    assert stored(lab)["status"] == "passed"


def test_a_failure_in_a_python_that_lacks_a_probes_package_is_no_pass(lab, server):
    lab.patch()
    lab.recipe("report('solve', 'failed')", more=f'{KERNELS}requires = ["compiler"]')
    lab.wheel(name="compiler", folder=server.files)
    build(lab, server)
    kit = make_kit(lab, "--changed-only")
    run_kit(kit, python=python_with(lab, lab.wheel(name="other")))
    result = grade(lab, kit)
    assert (result.code, "lacks compiler" in result.err) == (3, True)


@linux_only
@pytest.mark.parametrize("namespaces", [True, False])
def test_libtpu_is_kept_off_the_network_inside_a_kit(lab, server, namespaces):
    """A stand-in with libtpu's name notes the namespace of each process that could import it."""
    if not namespace_command():
        pytest.skip("no network namespace can be made here")
    (seen := lab.folder / "seen").touch()
    where = "os.readlink('/proc/self/ns/net'), os.getenv('TPU_SKIP_MDS_QUERY')"
    note = f"import os; print({where}, file=open({str(seen)!r}, 'a'))\n"
    lab.wheel({"a.pth": note}, "libtpu", folder=server.files)
    build(lab, server, ["libtpu"])
    kit = make_kit(lab, "--index-url", server.index)
    ran = run_kit(kit, env={} if namespaces else {"PATH": ""})
    lines = [line.split() for line in seen.read_text().splitlines()]
    if namespaces:
        assert (ran.code, {skip for _, skip in lines}) == (0, {"1"})
        assert str(Path("/proc/self/ns/net").readlink()) not in seen.read_text()
    else:
        assert (ran.code, lines, "network namespace" in ran.err) == (3, [], True)


@linux_only
def test_a_kit_that_is_stopped_leaves_nothing_running_or_unpacked(lab):
    started = lab.folder / "started"
    lab.recipe(f"import time; open({str(started)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    lab.build("--no-smoke")
    kit = make_kit(lab)
    before = set(kit.iterdir())
    with subprocess.Popen([sys.executable, kit / "run.py"]) as process:
        while process.poll() is None and not (started.exists() and started.read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert not psutil.pid_exists(int(started.read_text()))
    assert set(kit.iterdir()) == before


def test_options_that_do_not_go_together_are_named(lab, kit):
    run_kit(kit)
    results = ("--results", kit / "results.json")
    for arguments, message in [
        (["out", *results, "--with", "flax"], "--results goes with"),
        ([lab.wheel(), *results], "--results goes with"),
        (["out", "--results", "absent.json"], "absent.json"),
        (["out", "--changed-only"], "Add --via"),
        (["out", "--via", " "], "--via is empty"),
        (["out", "--via", "ssh 'gpu1"], "No closing quotation"),
        (["--env", sys.executable, "--via", sys.executable], "Leave out --via"),
    ]:
        result = lab.jaxbuild("smoke", *arguments)
        assert (result.code, message in result.err) == (2, True), result.err
