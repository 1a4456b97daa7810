"""What run.py leaves behind, and how it ends, when it is killed or cannot write."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from jaxbuild.target import kit_driver
from tests.helpers.demo import write
from tests.helpers.kits import make_kit
from tests.helpers.lab import ALL_PASS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


@pytest.fixture
def kit(lab):
    """Its probe runs the code in the variable FIRST."""
    lab.recipe(f"exec(os.getenv('FIRST', ''))\n{ALL_PASS}")
    lab.build("--no-smoke")
    return make_kit(lab)


def run(kit, *arguments, first="", **options):
    command = [sys.executable, kit / "run.py", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(command, env={**os.environ, "FIRST": first}, text=True, **streams)


@pytest.mark.slow
@linux_only
def test_the_next_run_removes_the_folder_of_a_killed_one(kit):
    own = write(kit / "work-notebook" / "notes.txt", "mine")
    assert run(kit, first="os.kill(os.getppid(), 9)").returncode == -9
    assert (len(list(kit.glob("work-*"))), (kit / "results.json").exists()) == (2, False)
    assert run(kit).returncode == 0
    assert list(kit.glob("work-*")) == [own.parent]


def test_the_folder_of_a_run_that_is_going_on_stays_however_old(tmp_path):
    with kit_driver._work_folder(tmp_path) as work:
        os.utime(work / "jaxbuild-owner", (0, 0))
        kit_driver.remove_abandoned_work(tmp_path)
        assert (work / "jaxbuild-owner").exists()
    assert not work.exists()


@pytest.mark.parametrize("node", ["another-node", ""], ids=["unseen lock", "no locks"])
def test_a_folder_whose_lock_proves_nothing_stays_for_a_day(tmp_path, node):
    owner = write(tmp_path / "work-1" / "jaxbuild-owner", node)
    kit_driver.remove_abandoned_work(tmp_path)
    assert owner.exists()
    os.utime(owner, (0, 0))
    kit_driver.remove_abandoned_work(tmp_path)
    assert not owner.parent.exists()


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    "first", ["os.kill(os.getpid(), 9)", "os.unlink('../jaxbuild-owner'); sys.exit(1)"]
)
def test_a_run_that_was_disturbed_writes_no_results(kit, first):
    assert run(kit, first=first).returncode == 3
    assert not (kit / "results.json").exists()


@pytest.mark.slow
@linux_only
def test_results_that_cannot_be_written_leave_the_earlier_ones_whole(kit):
    run(kit)
    before = (kit / "results.json").read_text(), sorted(kit.iterdir())
    limit = "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (99, 99))"
    assert run(kit, first=limit).returncode == 3
    assert ((kit / "results.json").read_text(), sorted(kit.iterdir())) == before


@pytest.mark.slow
@linux_only
def test_a_log_on_a_full_disk_changes_neither_the_exit_code_nor_the_results(kit):
    with Path("/dev/full").open("w") as full:
        assert run(kit, stdout=full, stderr=full).returncode == 0
        assert json.loads((kit / "results.json").read_text())["outcome"]["results"]
        assert run(kit, "--results", kit, stdout=full, stderr=full).returncode == 2


@pytest.mark.slow
@linux_only
def test_the_printed_command_can_be_pasted(kit):
    said = run(kit, "--results", "Ann's results.json").stdout
    assert shlex.split(said.splitlines()[-1])[-1] == "Ann's results.json"
