"""A run that is killed, starved of disk or crowded leaves nothing that the next cannot mend."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from jaxbuild.formats.set_folder import read_set
from tests.helpers.demo import SOURCE
from tests.helpers.wheels import make_wheel
from tests.workflows.test_build import contents

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and mounts"),
]
OUT = Path("out")
# Runs jaxbuild, and signals it just before its Nth change to the disk.
SIGNALLED_AT = """
import os, sys
from jaxbuild.cli.main import main
number, left = int(sys.argv.pop(1)), [int(sys.argv.pop(1))]
def hook(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.remove", "os.rmdir"):
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), number)
sys.addaudithook(hook)
try:
    main()
finally:
    print("changes:", -left[0], file=sys.stderr)
"""


@pytest.fixture
def demo(demo):
    demo.release("1.0", "1.1")
    demo.patch()
    return demo


def command(demo, *more):
    return [str(word) for word in demo.arguments("--no-smoke", "--out", OUT, *more)]


def signalled(demo, number, step):
    start = [sys.executable, "-B", "-c", SIGNALLED_AT, str(number), str(step)]
    return subprocess.run([*start, *command(demo)], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("kills", [10, pytest.param(100, marks=pytest.mark.optin)])
@pytest.mark.parametrize("number", [signal.SIGINT, 9], ids=["ctrl-c", "sigkill"])
def test_after_a_signal_a_whole_set_is_there_and_the_next_run_repairs_all(
    demo, monkeypatch, tmp_path, number, kills
):
    def start_afresh(attempt):
        monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / f"cache{attempt}"))
        assert demo.build("--jax", "1.0").code == 0

    start_afresh("whole")
    whole = signalled(demo, number, 0)
    assert whole.returncode == 0, whole.stderr
    changes = int(whole.stderr.rpartition("changes:")[2])
    expected = contents()
    chance, codes = random.Random(number), []
    for attempt in range(kills):
        start_afresh(attempt)
        # One from each stretch of the run, so that every stage is hit.
        result = signalled(demo, number, 1 + int((attempt + chance.random()) / kills * changes))
        assert result.returncode in (0, -9 if number == 9 else 130), result.stderr
        codes.append(result.returncode)
        assert "Traceback" not in result.stderr
        assert read_set(OUT)[0].jax in ("1.0", "1.1")
        assert demo.build().code == 0
        assert contents() == expected
        assert not list(tmp_path.glob(f"cache{attempt}/*/scratch/*"))
    # Threads make the number of changes vary, so the very last may never come.
    assert codes.count(0) <= kills // 10


def test_ctrl_c_before_the_command_starts_gives_no_traceback(demo):
    result = signalled(demo, signal.SIGINT, 1)
    assert (result.returncode, "Interrupted." in result.stderr) == (130, True), result.stderr


def test_ctrl_c_does_not_wait_for_a_server_that_stalls(demo):
    asked, finished = threading.Event(), threading.Event()
    demo.server.faults = [lambda handler: (asked.set(), finished.wait(600))] * 2
    environment = os.environ | {"PIP_TIMEOUT": "600"}
    start = [sys.executable, "-m", "jaxbuild", *command(demo, "--json", "--jax", "1.0")]
    with subprocess.Popen(start, stdout=subprocess.PIPE, env=environment) as process:
        try:
            asked.wait(60)
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert json.loads(process.communicate(timeout=60)[0])["error"]["code"] == 130
            assert process.returncode == 130
        finally:
            finished.set()


def test_eight_runs_share_one_cache_and_one_folder(demo):
    start = [sys.executable, "-m", "jaxbuild", *command(demo)]
    runs = [subprocess.Popen([*start, "--jax", f"1.{n % 2}"]) for n in range(8)]
    assert [run.wait() for run in runs] == [0] * 8
    assert sorted(OUT.glob("*.whl")) == sorted(read_set(OUT)[1])
    whole = [path for path, headers in demo.server.requests if "Range" not in headers]
    assert len([path for path in whole if path.endswith(".whl")]) == 4


def on_tmpfs(folder, options, arguments):
    Path(folder).mkdir(parents=True, exist_ok=True)
    script = 'mount -t tmpfs -o "$1" none "$2" || exit 99; shift 2; exec "$@"'
    unshared = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", options, folder]
    result = subprocess.run(
        [*unshared, sys.executable, "-m", "jaxbuild", *arguments], capture_output=True, text=True
    )
    if result.returncode == 99 or result.stderr.startswith("unshare:"):
        pytest.skip("this machine allows no private mounts")
    return result


@pytest.mark.needs("unshare")
@pytest.mark.parametrize("place", ["cache", "out"])
def test_a_full_disk_is_named(demo, place):
    files = {"demo/__init__.py": SOURCE, "demo/data": random.Random(0).randbytes(2_000_000)}
    make_wheel(demo.server.files, "demo", "1.2", files, requires=["engine==1.1"], extras=["fast"])
    full = demo.cache if place == "cache" else OUT
    result = on_tmpfs(full, "size=1m", command(demo))
    assert result.returncode == 3
    assert f"no room in {full.resolve()}." in result.stderr
    assert ("cache prune" in result.stderr) == (place == "cache")


@pytest.mark.needs("unshare")
def test_a_read_only_output_folder_is_refused_before_any_wheel_is_fetched(demo):
    result = on_tmpfs(OUT, "ro", command(demo))
    assert result.returncode == 2
    assert "Read-only" in result.stderr
    assert not list(demo.cache.rglob("*.whl"))


def test_a_cache_in_which_every_file_is_damaged_gives_the_same_set(demo):
    demo.build()
    expected = contents()
    for damage in (b"", b"\0garbage", b'{"a": 1}', b"[1]", b'"text"'):
        for path in filter(Path.is_file, demo.cache.rglob("*")):
            path.write_bytes(damage)
        result = demo.build()
        assert result.code == 0, result.err
        assert contents() == expected
