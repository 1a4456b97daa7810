"""How a --check script is run, and which files go with it."""

import json
import shutil
import sys

import pytest

from jaxbuild.formats import check_scripts
from jaxbuild.formats.check_scripts import CheckScript, needs_pytest
from tests.helpers.demo import write
from tests.helpers.kits import grade, make_kit, run_kit
from tests.workflows.test_smoke import environment, stored

VIA = ("--via", "env", "--via-python", sys.executable)
EACH_CASE = """
    import gadget, pathlib
    for case in pathlib.Path(__file__).parent.glob("*/*.txt"):
        assert gadget.answer == int(case.read_text())
"""


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("model.py", "def test_a(): pass", True),
        ("test_model.py", "def test_a(tmp_path): pass", True),
        ("model.py", "import pytest\ndef test_a(tmp_path): pass", True),
        ("model.py", "if True:\n  async def test_a(): pass", True),
        ("model.py", "class Cases(absltest.TestCase): pass", True),
        ("model.py", "class TestA:\n  def test_a(self): pass", True),
        ("model.py", "class Mine(BaseTest):\n  def test_a(self): pass", True),
        ("test_a.py", "class TestA:\n  def test_a(self): super(TestA, self)", True),
        ("test_a.py", "def test_a(): pass\nSLOW = [test_a]", True),
        ("test_b.py", "from test_a import *", True),
        ("test_a.py", "class A(unittest.TestCase): pass\nunittest.main()", False),
        ("test_gpu.py", "import jax\nassert jax.devices()", False),
        ("model.py", "def test_a(): pass\ntest_a()", False),
        ("model.py", "def test_step(model, batch): pass\nprint(1)", False),
        ("model.py", "class Model(Module):\n  def test_step(self): pass", False),
        ("model.py", "def (", False),
    ],
)
def test_pytest_is_used_for_tests_that_python_would_not_run(tmp_path, name, text, expected):
    assert needs_pytest(write(tmp_path / name, text)) is expected


def test_a_script_brings_its_folder_without_secrets_and_generated_files(tmp_path):
    own = ["main.py", "cases/1/a.txt", "pyproject.toml", "test_secret.py"]
    others = [".env", "key.pem", "aws_credentials.json", "requirements.txt", "jaxbuild.toml"]
    others += [
        "venv/pyvenv.cfg",
        "venv/lib/a.py",
        "dist/set/uv-project.toml",
        "dist/set/report.json",
    ]
    for name in (*own, *others, "prod.env", "odd\\name", "../outside.txt"):
        write(tmp_path / "work" / name, "open('pyproject.toml')" if name == "main.py" else "")
    write(tmp_path / "work/ci.toml", 'schema = 1\n[[sets]]\nplatform = "linux-cpu"')
    write(tmp_path / "work/install.sh", "pip install -i https://me:hunter2@example.org/")
    write(tmp_path / "work/config.yaml", "wandb:\n  api_key: 0123456789abcdef")
    assert set(CheckScript(tmp_path / "work/main.py").files) == set(own)


def test_a_linked_folder_is_followed_once(tmp_path):
    write(tmp_path / "far/a.txt", "")
    script = write(tmp_path / "work/main.py", "pass")
    (tmp_path / "work/cases").symlink_to(tmp_path / "far")
    (tmp_path / "far/loop").symlink_to(tmp_path / "work")
    assert set(CheckScript(script).files) == {"main.py", "cases/a.txt"}


@pytest.fixture
def project(lab):
    """A patched set's answer is 42. The check has a folder of its own."""
    lab.patch()
    write(lab.folder / "checks/cases/one.txt", "42")
    return write(lab.folder / "checks/model.py", EACH_CASE)


@pytest.mark.slow
def test_a_script_fails_on_another_machine_as_it_does_here(lab, project):
    write(lab.folder / "checks/cases/one.txt", "41")
    lab.build()
    for more in ((), VIA):
        check = lab.smoke("out", "--check", project, *more).checks["check:model"]
        assert (check["blame"], check["files"]) == ("wheels", ["cases/one.txt", "model.py"])
        assert "earlier run" not in check["remedy"]


@pytest.mark.slow
def test_a_run_with_fewer_files_does_not_clear_a_failure(lab, project):
    write(lab.folder / "checks/cases/one.txt", "41")
    lab.build()
    assert lab.smoke("out", "--check", project).code == 1
    assert lab.smoke("out", "--check", project, "--check-data", project, *VIA).code == 1
    write(lab.folder / "checks/cases/one.txt", "42")
    assert lab.smoke("out", "--check", project, *VIA).code == 0


@pytest.mark.slow
def test_a_set_keeps_its_script_and_the_data(lab, project):
    lab.build("--check", project)
    shutil.rmtree(project.parent)
    kit = make_kit(lab)
    run_kit(kit)
    for result in (lab.smoke("out"), grade(lab, kit)):
        check = result.checks["check:model"]
        assert (check["status"], check["files"]) == ("passed", ["cases/one.txt", "model.py"])


@pytest.mark.slow
def test_a_folder_that_is_too_large_is_never_copied_in_part(lab, project, monkeypatch):
    monkeypatch.setattr(check_scripts, "MOST_FILES", 1)
    built = lab.build("--check", project)
    assert (built.code, "does not keep check:model" in built.err) == (0, True)
    assert "check:model" not in lab.smoke("out").checks
    refused = lab.jaxbuild("kit", "out", "--out", "kit", "--check", project)
    assert (refused.code, "--check-data" in refused.err) == (2, True)
    kit = make_kit(lab, "--check", project, "--check-data", project.parent / "cases")
    assert list(kit.rglob("one.txt"))


@pytest.mark.slow
def test_a_script_that_reads_outside_its_folder_is_kept_only_with_those_files(lab, project):
    write(lab.folder / "data/n.txt", "1")
    write(project, "import pathlib\n(pathlib.Path(__file__).parents[1] / 'data/n.txt').read_text()")
    built = lab.build("--check", project)
    assert built.checks["check:model"]["files"] == [".../n.txt", "model.py"]
    assert not list((lab.folder / "out").rglob("model.py"))
    assert lab.build("--check", project, "--check-data", "data").code == 0
    shutil.rmtree(lab.folder / "data")
    assert lab.smoke("out").checks["check:model"]["status"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("command", ["smoke", "wheel"])
def test_a_script_that_now_fails_loses_its_pass_everywhere(lab, project, jaxbuild, command):
    lab.build("--check", project)
    jaxbuild("index", "add", "site", "out")
    write(project, "assert False")
    option = ("--check", project)
    result = lab.smoke("out", *option) if command == "smoke" else lab.build(*option)
    assert (result.code, result.checks["check:model"]["blame"]) == (1, "test")
    assert jaxbuild("index", "add", "site", "out").code == 0
    records = [json.loads(path.read_text()) for path in lab.folder.glob("site/records/*/*.json")]
    (published,) = [record for record in records if record["status"] == "passed"]
    assert (published["yanked"], stored(lab)["status"]) == (None, "passed")
    for report in (published, stored(lab)):
        assert "check:model" not in [check["name"] for check in report["checks"]]


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["checks/cases/one.txt", "my recipés/own probe.py"])
def test_results_are_refused_once_the_sets_scripts_have_changed(lab, project, edited):
    lab.build("--check", project)
    run_kit(kit := make_kit(lab))
    with (lab.folder / edited).open("a") as file:
        file.write("\n")
    lab.build("--check", project)
    assert grade(lab, kit).code == 2
    make_kit(lab)
    assert [path.name for path in kit.glob("*results.json")] == ["earlier-results.json"]
    (kit / "results.json").write_text("later")
    make_kit(lab, "--check", write(lab.folder / "more/other.py", "print()"))
    assert len(list(kit.glob("earlier-*results.json"))) == 2


@pytest.mark.slow
def test_an_environment_without_pytest_cannot_pass_a_test_file(lab):
    folder = environment(lab.folder / "env", lab.wheel())
    result = lab.smoke("--env", folder, "--check", write(lab.folder / "t.py", "def test_a(): 1/0"))
    assert (result.code, "lacks pytest" in result.err) == (2, True)


@pytest.mark.registry
@pytest.mark.parametrize("more", [(), VIA], ids=["here", "via"])
def test_test_files_and_folders_are_run_with_pytest(lab, more):
    write(lab.folder / "pyproject.toml", "[tool.pytest.ini_options]\naddopts = '--no-such-plugin'")
    write(lab.folder / "suite/conftest.py", "import pytest\nn = pytest.fixture(lambda: 41)")
    write(lab.folder / "suite/test_a.py", "import gadget\ndef test_a(n): assert gadget.answer == n")
    files = {
        "test_bad": "def test_bad(): assert 1 == 2",
        "unit": "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): self.fail()",
        "both": "def test_a(): pass\nif __name__ == '__main__':\n    assert False",
        "test_skip": "import pytest\ndef test_a(): pytest.skip()",
    }
    options = ["--check", "suite"]
    for name, text in files.items():
        options += ["--check", write(lab.folder / "others" / f"{name}.py", text)]
    checks = lab.smoke(lab.wheel(), *options, *more).checks
    statuses = [checks[f"check:{name}"]["status"] for name in ("suite", *files)]
    assert statuses == ["passed", "failed", "failed", "failed", "not-run"]
    assert checks["check:suite"]["files"] == ["conftest.py", "test_a.py"]
    assert "test_bad.py::test_bad: assert 1 == 2" in checks["check:test_bad"]["detail"]


IN_A_CHILD = """
    import gadget, glob, multiprocessing, os
    def cases():
        pattern = os.path.join(os.path.dirname(__file__), "..", "data", "*.txt")
        return [int(open(name).read()) for name in glob.glob(pattern)]
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert all(gadget.answer == case for case in pool.apply(cases))
"""


@pytest.mark.slow
def test_data_beside_the_folder_is_seen_in_a_child_and_missed_in_a_kit(lab, project):
    write(lab.folder / "data/n.txt", "42")
    write(project, IN_A_CHILD)
    assert ".../n.txt" in lab.build("--check", project).checks["check:model"]["files"]
    assert not list((lab.folder / "out").rglob("model.py"))
    check = lab.smoke("out", "--check", project, *VIA).checks["check:model"]
    assert (check["status"], "--check-data" in check["detail"]) == ("not-run", True)


@pytest.mark.slow
def test_a_script_may_write_and_read_files_of_its_own_making(lab, project):
    code = """
        import pathlib, tempfile
        pathlib.Path(__file__).with_name("loss.txt").write_text("0.1")
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "draft").write_text("1")
            pathlib.Path(folder, "draft").rename(f"{folder}/done").read_text()
    """
    write(project, code)
    lab.build("--check", project)
    assert lab.smoke("out").checks["check:model"]["files"] == ["model.py"]
    assert lab.build("--check", project).code == 0


@pytest.mark.slow
def test_another_script_of_the_same_name_does_not_clear_a_failure(lab, project):
    write(project, "import gadget; assert gadget.answer == 41")
    lab.build()
    assert lab.smoke("out", "--check", project).code == 1
    assert lab.smoke("out", "--check", write(lab.folder / "other/model.py", "pass")).code == 1


@pytest.mark.slow
def test_a_script_behaves_as_it_does_when_python_runs_it(lab, project):
    code = """
        import atexit, os, pickle, sys, tempfile
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), ".."))
        import colorsys
        class State: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State()))).__name__))
        tempfile.TemporaryFile().close()
        with tempfile.TemporaryDirectory() as gone:
            os.chdir(gone)
        with tempfile.TemporaryDirectory() as folder:
            os.mkdir(f"{folder}/inner")
    """
    check = lab.build("--check", write(project, code)).checks["check:model"]
    assert (check["status"], check["detail"], check["files"]) == ("passed", "State.", ["model.py"])


@pytest.mark.slow
@pytest.mark.needs("sh")
def test_a_copy_has_the_scripts_programs_and_empty_folders(lab, project):
    write(project.with_name("helper.sh"), "#!/bin/sh\nexit 0\n").chmod(0o755)
    project.with_name("logs").mkdir()
    code = """
        import pathlib, subprocess
        here = pathlib.Path(__file__).parent
        subprocess.run([here / "helper.sh"], check=True)
        (here / "logs/run.log").write_text("done")
    """
    assert lab.build("--check", write(project, code)).code == 0
    for more in ((), VIA, ("--check", project, *VIA)):
        assert lab.smoke("out", *more).checks["check:model"]["status"] == "passed"
