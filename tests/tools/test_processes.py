import os
import sys
import threading

import psutil
import pytest

from jaxbuild.support.errors import MachineLacks
from jaxbuild.support.wording import quote
from jaxbuild.tools.processes import run

SLEEPER = (
    "import subprocess, sys, time\n"
    "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])\n"
    "print(child.pid, flush=True)\n"
    "time.sleep(600)"
)


def python(code, folder, **options):
    return run([sys.executable, "-c", code], cwd=folder, env=os.environ, **options)


def test_the_log_gets_all_the_output_without_secrets_and_the_tail_is_bounded(tmp_path):
    code = (
        "import sys\nfor n in range(999): print(n, flush=True)\n"
        r"sys.stderr.buffer.write(b'\xff http://me:hunter2@127.0.0.1/a?token=hunter2'); sys.exit(3)"
    )
    finished = python(code, tmp_path, log=tmp_path / "log")
    lines = (tmp_path / "log").read_text(encoding="utf-8").splitlines()
    assert lines[-1] == "\ufffd http://****@127.0.0.1/a?****"
    assert (finished.returncode, len(lines)) == (3, 1000)
    assert finished.tail.splitlines() == lines[-200:]


def test_cancelling_ends_the_process_and_what_it_started(tmp_path):
    cancel, children = threading.Event(), []

    def started(line):
        children.append(psutil.Process(int(line)))
        cancel.set()

    assert python(SLEEPER, tmp_path, on_line=started, cancel=cancel).timed_out
    psutil.wait_procs(children, timeout=2)
    assert not children[0].is_running() or children[0].status() == psutil.STATUS_ZOMBIE


def test_a_hang_times_out(tmp_path):
    finished = python("import time; time.sleep(600)", tmp_path, timeout=0.2)
    assert (finished.timed_out, finished.ok) == (True, False)


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(MachineLacks, match="no-such-program"):
        run(["no-such-program"], cwd=tmp_path, env={})


def test_a_command_is_quoted_for_its_own_shell():
    words = ["pip", r"dist\win", "my sets", "jax[cpu]==1+jb.1"]
    assert quote(words, windows=False) == r"pip 'dist\win' 'my sets' 'jax[cpu]==1+jb.1'"
    assert quote(words, windows=True) == r'pip dist\win "my sets" "jax[cpu]==1+jb.1"'


def test_a_process_that_is_stopped_has_time_to_say_its_last_words(tmp_path):
    if sys.platform == "win32":
        pytest.skip("There the console sends Ctrl-C, and jaxbuild sends nothing.")
    code = (
        "import signal, time\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "try:\n print('ready', flush=True); time.sleep(600)\n"
        "except KeyboardInterrupt:\n print('tidied')"
    )
    cancel = threading.Event()
    finished = python(code, tmp_path, on_line=lambda _: cancel.set(), cancel=cancel, grace=60)
    assert (finished.timed_out, finished.returncode, finished.tail) == (True, 0, "ready\ntidied")


def test_an_error_in_reading_a_line_is_raised_once_the_process_has_ended(tmp_path):
    def refuse(line):
        raise LookupError(line)

    code = "for n in range(20000): print(n)\nopen('ended', 'w').close()"
    with pytest.raises(LookupError, match=r"^0$"):
        python(code, tmp_path, on_line=refuse)
    assert (tmp_path / "ended").exists()
