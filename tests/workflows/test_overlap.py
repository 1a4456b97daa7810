"""A large wheel is audited while the others download, and while the index is asked."""

import random
import threading

import pytest

from jaxbuild.checking.audit import scan
from jaxbuild.support.parallel import ahead_of_time
from jaxbuild.tools.venvs import Installer
from tests.helpers.commands import current_cache
from tests.helpers.wheels import make_wheel, members_of, write_zip

LARGE = {"gadget/data.bin": random.Random(0).randbytes(1 << 20)}


@pytest.fixture
def build(lab):
    """Builds a set of one large wheel, which needs a package of the index."""
    links = lab.folder / "links"
    wheel = lab.wheel(LARGE, folder=links, requires=["helper"])
    make_wheel(links, "helper", "2.0", {"helper.py": ""})

    def run(*more):
        where = ("--platform", lab.platform, "--out", lab.folder / "out")
        return lab.run("wheel", *where, "--find-links", links, "--index-url", lab.patches, *more)

    run.wheel, run.links = wheel, links
    return run


@pytest.fixture
def audits(monkeypatch):
    """For each wheel that is read, whether uv was started before that reading ended."""
    uv_has_run, overlapped = threading.Event(), []
    run_uv, inspect = Installer._uv, scan.inspect_wheel

    def watched_uv(*arguments, **options):
        uv_has_run.set()
        return run_uv(*arguments, **options)

    def patient_inspect(*arguments):
        overlapped.append(uv_has_run.wait(30))
        return inspect(*arguments)

    monkeypatch.setattr(Installer, "_uv", watched_uv)
    monkeypatch.setattr(scan, "inspect_wheel", patient_inspect)
    return overlapped


def test_the_environment_is_made_once_and_during_the_audit(build, audits):
    result = build()
    assert (result.code, audits) == (0, [True])
    assert len(list(current_cache().root.glob("environments/*"))) == 1


def test_without_checks_the_dependencies_are_chosen_during_the_audit_and_nothing_is_unpacked(
    build, audits
):
    result = build("--no-smoke")
    assert (result.code, audits) == (0, [True])
    assert [other["file"] for other in result.json["dependencies"]] == [
        "helper-2.0-py3-none-any.whl"
    ]
    assert not list(current_cache().root.glob("uv/**/data.bin"))


def test_a_failed_audit_is_reported_though_the_set_does_not_install_either(build):
    write_zip(build.wheel, members_of(build.wheel) | {"gadget/__init__.py": "answer = 0\n"})
    (build.links / "helper-2.0-py3-none-any.whl").unlink()
    checks = build().checks
    failed = [name for name, check in checks.items() if check["status"] == "failed"]
    assert failed == ["audit-record"]
    assert checks["solve"]["status"] == "not-run"


def test_an_early_install_that_fails_is_the_check_of_the_install(build):
    (build.links / "helper-2.0-py3-none-any.whl").unlink()
    assert build().checks["install"]["status"] == "failed"


def test_ctrl_c_stops_work_that_was_started_ahead_of_time():
    started, stopped = threading.Event(), []

    def work(item, stop):
        started.set()
        stopped.append((item, stop.wait(30)))

    with pytest.raises(KeyboardInterrupt), ahead_of_time(work, threads=1) as start:
        start("running")
        start("waiting")
        started.wait(30)
        raise KeyboardInterrupt
    assert stopped == [("running", True)]
