import os
import sys

import psutil
import pytest

from jaxbuild.target import devices
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import Driver, Interpreter, Job


@pytest.fixture
def run(tmp_path):
    """Runs jobs whose one argument is their code. Only the environment `absent` cannot be made."""
    (tmp_path / "script.py").write_text("import os, sys, time\nexec(sys.argv[1])")

    def enter(name):
        if name == "absent":
            raise CannotRun("It is not to be had.", "")
        return Interpreter([sys.executable], [])

    def run(*jobs, **listeners):
        driver = Driver(enter, os.environ, {}, False, tmp_path, tmp_path / "state", **listeners)
        return driver.run(jobs)

    run.job = lambda name, code, timeout=60, **more: Job(
        name, str(tmp_path / "script.py"), timeout, [code], **more
    )
    return run


def test_a_chain_of_jobs_ends_at_the_first_that_passes(run):
    outcome = run(
        run.job("a", "pass", environment="absent"),
        run.job("b", "pass", unless_passed="a"),
        run.job("c", "pass", unless_passed="b", environment="unused"),
        run.job("d", "pass", unless_passed="c"),
    )
    assert {name: result.started for name, result in outcome.results.items()} == {
        "a": False,
        "b": True,
    }
    assert list(outcome.installed) == ["set"]


def test_a_resumable_job_keeps_its_state_until_it_ends_by_itself(run):
    code = """
mark = os.environ['JAXBUILD_STATE'] + '/mark'
if os.path.exists(mark):
    sys.exit(0)
open(mark, 'w').close()
os.abort() if os.name == 'posix' else time.sleep(60)
"""
    job = run.job("long", code, timeout=5, resumable=True)
    assert [run(job).results["long"].ok for _ in range(3)] == [False, True, False]


def test_nothing_runs_beside_a_job_that_needs_every_core(run, tmp_path):
    busy = repr(str(tmp_path / "busy"))
    hold = f"os.mkdir({busy}); time.sleep(0.3); os.rmdir({busy})"
    results = run(run.job("alone", hold, alone=True), run.job("other", hold)).results
    assert [result.ok for result in results.values()] == [True, True]


def test_progress_is_passed_on_and_is_no_part_of_the_output(run):
    seen = []
    job = run.job("a", "print('jaxbuild-progress 3 9'); print('end')")
    outcome = run(job, on_progress=lambda _, done, total: seen.append((done, total)))
    assert (seen, outcome.results["a"].tail) == ([(3, 9)], "end")


def test_a_job_that_hangs_is_killed_with_its_children(run):
    child = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])"
    code = f"import subprocess; print({child}.pid, flush=True); time.sleep(600)"
    result = run(run.job("a", code, timeout=3)).results["a"]
    pid = int(result.tail)
    assert result.stopped_after == 3
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.skipif(sys.platform != "linux", reason="about Linux's binfmt_misc")
def test_a_kernel_of_another_architecture_shows_an_emulator(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "KERNEL_ARCH", tmp_path / "arch")
    (tmp_path / "arch").write_text(f"{os.uname().machine}\n")
    assert devices.own_emulator() == ""
    (tmp_path / "arch").write_text("riscv64\n")
    assert devices.own_emulator().endswith("emulated on riscv64")
