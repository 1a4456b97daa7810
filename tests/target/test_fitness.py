"""A machine that is not fit, with real mounts, limits and signals."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import jaxbuild
from jaxbuild.support.errors import MachineLacks
from jaxbuild.target import fitness
from jaxbuild.target.devices import CannotRun
from jaxbuild.target.driver import Driver, Interpreter, Job
from tests.helpers.demo import write
from tests.workflows.test_smoke import stored

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about Linux's mounts and limits")
FILL = "open('big', 'wb', buffering=0).write(bytes(4 << 20))"


@pytest.fixture
def disk(tmp_path_factory):
    """Mounts a new tmpfs with these options."""
    with ExitStack() as mounts:

        def mount(options):
            folder = tmp_path_factory.mktemp("disk")
            command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]
            if subprocess.run(command, capture_output=True).returncode:
                pytest.skip("needs the right to mount")
            mounts.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            return folder

        yield mount


def run(code, scratch, sites=(), timeout=60, **more):
    python = Interpreter([sys.executable], sites)
    storage = fitness.Storage(scratch, "set PLACE to")
    driver = Driver(lambda _: python, os.environ, {}, False, scratch, scratch, storage=storage)
    return driver.run([Job("job", "-c", timeout, [code], **more)]).results["job"]


def refusal_of(*arguments):
    with pytest.raises(MachineLacks) as refusal:
        run(*arguments)
    assert not isinstance(refusal.value, CannotRun)
    return f"{refusal.value.message} {refusal.value.remedy}"


@pytest.mark.slow
def test_noexec_stops_only_an_environment_that_has_libraries(disk, tmp_path):
    root = disk("noexec")
    site = write(root / "site" / "pure.py", "").parent
    assert run("pass", root, [site]).ok
    write(site / "package" / "binary.so", "")
    said = refusal_of("pass", root, [site])
    assert all(word in said for word in (str(root), "noexec", "PLACE"))
    assert "make the environment in" in refusal_of("pass", tmp_path, [site])


@pytest.mark.slow
def test_a_second_folder_that_is_noexec_matters_only_if_it_is_needed(disk, tmp_path):
    sites = [write(root / "site" / "a.so", "").parent for root in (tmp_path, disk("noexec"))]
    assert run("exit('wrong sum')", tmp_path, sites).returncode == 1
    assert str(sites[1]) in refusal_of("exit('failed to map segment')", tmp_path, sites)


@pytest.mark.slow
def test_a_full_disk_is_found_before_the_jobs(disk, tmp_path):
    root = disk("size=64k")
    (root / "big").write_bytes(bytes(1 << 16))
    assert "PLACE" in refusal_of(f"open({str(tmp_path / 'ran')!r}, 'w')", root)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("failing", ["exit(1)", """print('jaxbuild-check {"status": "failed"}')"""])
@pytest.mark.slow
def test_a_disk_that_fills_during_a_job_takes_the_blame_for_its_failure(disk, failing):
    root = disk("size=1m")
    assert run(FILL, root).ok
    assert f"no room in {root}" in refusal_of(f"{FILL}; {failing}", root)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@pytest.mark.slow
def test_a_job_that_is_killed_from_outside_has_no_result(tmp_path, name):
    code = f"import os, signal; os.kill(os.getpid(), signal.{name})"
    assert name in refusal_of(code, tmp_path)
    assert run(code, tmp_path, may_be_killed=True).returncode == -getattr(signal, name)


@pytest.mark.slow
def test_a_crash_and_our_own_timeout_are_results(tmp_path):
    assert run("import os; os.abort()", tmp_path).returncode == -signal.SIGABRT
    assert run("import time; time.sleep(600)", tmp_path, timeout=0.1).stopped_after == 0.1


@pytest.mark.slow
def test_a_job_that_complains_of_threads_on_a_fit_machine_has_failed(tmp_path):
    assert run("exit('pthread_create failed')", tmp_path).returncode == 1


LIMITED = """
import json, os, resource, sys
from jaxbuild.support.errors import MachineLacks
from jaxbuild.target import fitness

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
resource.setrlimit(resource.RLIMIT_NPROC, (int(sys.argv[1]),) * 2)

def attempt(function, *arguments):
    try:
        return function(*arguments)
    except MachineLacks:
        return "refused"

with_xla, without = (attempt(fitness.jobs_that_fit, 2, has_xla) for has_xla in (True, False))
print(json.dumps([with_xla, without, attempt(fitness.require_threads_after, "pthread_create")]))
"""


@pytest.mark.skipif(
    os.name != "posix" or os.getuid() or not Path("/usr/bin/python3").exists(),
    reason="starts the system's Python as a user who has no other process",
)
@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (5, ["refused", 1, "refused"]),
        (10, [1, 2, "refused"]),
        (25, [1, 2, None]),
        (99, [2, 2, None]),
    ],
)
@pytest.mark.slow
def test_a_limit_on_threads_first_slows_the_jobs_and_then_refuses_them(limit, expected):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for name in ("__init__.py", "support/errors.py", "support/paths.py", "target/fitness.py"):
            source = Path(jaxbuild.__file__).parent / name
            write(Path(folder, "jaxbuild", name), source.read_text(encoding="utf-8"))
        command = ["/usr/bin/python3", "-c", LIMITED, str(limit)]
        output = subprocess.check_output(command, cwd=folder, user=3_000_000 + os.getpid())
    assert json.loads(output) == expected


@pytest.fixture
def index(lab, server):
    """The option that finds the dependency of the set in `out`, which holds a library."""
    lab.wheel({"dep/lib.so": bytes(2 << 20)}, "dep", folder=server.files)
    lab.wheel(requires=["dep"], folder=server.files)
    index = ("--index-url", server.index)
    lab.run("wheel", "--platform", lab.platform, "--out", "out", "--no-smoke", *index)
    return index


@pytest.mark.slow
@pytest.mark.parametrize("options", ["noexec", "size=16k", "size=1200k"])
def test_a_remote_temporary_folder_that_is_unfit_records_nothing(lab, index, disk, options):
    before, far = stored(lab), disk(options)
    result = lab.smoke("out", *index, "--via", f"env TMPDIR={far}", "--via-python", sys.executable)
    assert (result.code, "set TMPDIR to" in result.err) == (3, True), result.err
    assert (stored(lab), list(far.iterdir())) == (before, [])


@pytest.mark.slow
def test_a_cache_that_is_noexec_is_named(lab, index, disk, monkeypatch):
    monkeypatch.setenv("JAXBUILD_CACHE", str(disk("noexec")))
    result = lab.smoke("out", *index)
    assert (result.code, "set JAXBUILD_CACHE to" in result.err) == (3, True), result.err
