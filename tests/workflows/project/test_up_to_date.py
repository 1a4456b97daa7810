"""`up-to-date` is true after an edit, a failed check, a kill, or the loss of a file."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.demo import write
from tests.workflows.index.test_interruptions import KILLED_AT
from tests.workflows.project.conftest import ONE

pytestmark = pytest.mark.slow

SCRIPT = """
    import pathlib, mylib
    here = pathlib.Path(__file__).parent
    assert mylib.OK and all(path.read_text() == "ok" for path in here.glob("cases/*"))
"""


@pytest.fixture
def folder(team):
    write(Path("checks/model.py"), SCRIPT)
    write(Path("checks/mylib.py"), "OK = True")
    write(Path("checks/cases/one"), "ok")
    team.write(ONE + 'check = "checks/model.py"\n', top="")
    team.lock()
    (built,) = team.build("--locked")
    assert (built["status"], team.statuses("--locked")) == ("passed", ["up-to-date"])
    return Path(built["folder"])


@pytest.mark.parametrize(("name", "text"), [("mylib.py", "OK = 0"), ("cases/new", "wrong")])
def test_an_edit_to_what_a_check_reads_is_tested(team, folder, name, text):
    write(Path("checks", name), text)
    assert team.statuses("--locked") == team.statuses("--locked") == ["failed"]


@pytest.mark.parametrize(
    "code",
    [
        "OK = open(FAR).read() == 'ok'",
        "import subprocess; OK = subprocess.run(['grep', '-q', 'ok', FAR]).returncode == 0",
        "import ctypes, os; c = ctypes.CDLL('libc.so.6'); "
        "OK = os.read(c.open(FAR.encode(), 0), 9) == b'ok'",
    ],
    ids=["python", "program", "compiled"],
)
def test_a_check_that_reads_outside_its_folder_is_always_run(team, folder, code):
    far = write(Path("far.txt").absolute(), "ok")
    write(Path("checks/mylib.py"), f"FAR = {str(far)!r}\n{code}")
    assert team.statuses("--locked") == ["passed"]
    write(far, "wrong")
    assert team.statuses("--locked") == ["failed"]


def test_a_set_whose_check_failed_in_smoke_is_tested_again(team, folder):
    other = write(Path("other/model.py"), "assert False")
    assert team.jaxbuild("smoke", folder, "--check", other).code == 1
    assert team.statuses("--locked") == ["passed"]


def test_a_set_with_a_file_missing_or_changed_is_built_again(team, folder):
    for name in ("pylock.toml", "constraints.txt", "mylib.py", "checks.json"):
        (path,) = folder.rglob(name)
        original = path.read_bytes()
        if name == "constraints.txt":
            path.write_bytes(original.replace(b"helper==1.0", b""))
        else:
            path.unlink()
        assert team.statuses("--locked") == ["passed"], name
        assert path.read_bytes() == original


@pytest.mark.parametrize("kills", [3, pytest.param(None, marks=pytest.mark.optin, id="every")])
def test_the_build_after_a_kill_gives_a_whole_set(team, folder, kills):
    def killed_at(change):
        arguments = ["build", "--out", "dist", "--locked"]
        command = [sys.executable, "-c", KILLED_AT, str(change), *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def names():
        return sorted(path.relative_to(folder) for path in folder.rglob("*"))

    whole = names()
    shutil.rmtree(folder)
    changes = int(killed_at(0).stdout.split()[-1])
    for change in random.Random(3).sample(range(1, changes + 1), kills or changes):
        shutil.rmtree(folder)
        assert killed_at(change).returncode != 0
        assert team.statuses("--locked") in (["passed"], ["up-to-date"])
        assert names() == whole, change


def test_a_check_that_was_asked_for_and_did_not_run_is_in_every_summary(team):
    team.write(ONE + 'conformance = "full"\n', top="")
    for _ in ("built", "up to date"):
        assert "Not run: conformance" in team.jaxbuild("build").out
    (folder,) = Path("dist").iterdir()
    assert "conformance is not-run" in team.jaxbuild("index", "add", "site", folder).err
