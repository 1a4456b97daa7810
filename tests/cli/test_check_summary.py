"""What a person sees of a run. The wording is the point here."""

import json
import os
import re
import shlex
import stat
import sys
from pathlib import Path

import pytest

from jaxbuild.cli.check_summary import print_checks, print_summary
from jaxbuild.cli.output import say
from jaxbuild.formats.report import Check, KnownBug, KnownBugs, Report
from tests.helpers.demo import write
from tests.helpers.wheels import make_wheel

KERNELS = ("solve", "random", "tridiagonal")
BUG = KnownBug(name="b", function="f", summary="s", reach="ordinary")


def passed(name, evidence="hardware", detail="", kind="probe"):
    return Check(name=name, kind=kind, status="passed", evidence=evidence, detail=detail)


@pytest.fixture
def summary(capsys):
    def printed(*checks, **more):
        about = {"platform": "linux-cpu", "jax": "1", "python": "3.11", "wheels": ()}
        report = Report(status="planned", evidence=None, **about, **more).with_checks(checks)
        print_summary(report, verbose=False)
        return capsys.readouterr().out

    return printed


@pytest.fixture
def wheel(lab):
    def build(*more):
        own = ("--recipes", lab.recipes, "--patches", lab.patches, "--platform", lab.platform)
        links = ("--find-links", lab.wheel().parent, "--index-url", lab.patches)
        return lab.jaxbuild("wheel", *own, *links, "--out", "out", *more)

    build.lab = lab
    return build


def log_of(text):
    return Path(re.search(r"The full output is in (.+)", text)[1])


def test_a_pass_fits_a_screen_and_verbose_has_every_check(wheel):
    wheel.lab.patch()
    lines = wheel().out.splitlines()
    assert "Kernels: solve, random and tridiagonal passed on hardware." in lines
    assert len(lines) <= 13
    assert lines[-1].startswith("pip install")
    table = wheel("--verbose").out
    for check in json.loads(Path("out/report.json").read_text())["checks"]:
        assert re.search(rf"^{check['name']} +passed", table, re.MULTILINE)


def test_a_failing_script_comes_first_once_with_a_log_and_a_command_that_works(wheel):
    wheel.lab.patch()
    secrets = "https://me:hunter2@files.example/simple https://files.example/t/hunter2/a.whl"
    write(Path("mine/model.py"), f"print('{secrets}')\ndef fit():\n    1 / 0\nfit()\n")
    result = wheel("--check", "mine/model.py")
    assert result.code == 1
    assert result.out.startswith("failed: check:model. Your packages or scripts are at fault")
    assert (result.out.count("ZeroDivisionError"), "Traceback" in result.out) == (1, False)
    progress = result.err.splitlines()
    assert len(progress) == len(set(progress))

    log = log_of(result.out)
    assert "in fit" in log.read_text()
    assert "hunter2" not in log.read_text() + result.out + result.err
    assert os.name == "nt" or stat.S_IMODE(log.stat().st_mode) == 0o600
    assert "in fit" not in Path("out/failed-report.json").read_text()

    command = re.search(r"^jaxbuild (smoke .*)", result.out, re.MULTILINE)[1]
    again = wheel.lab.jaxbuild(*shlex.split(command), "--index-url", wheel.lab.patches, "--json")
    failed = [check["name"] for check in again.json["checks"] if check["status"] == "failed"]
    assert (failed, "in fit" in log_of(again.err).read_text()) == (["check:model"], True)


def test_all_that_the_resolver_said_is_in_the_log_and_not_on_the_screen(wheel):
    folder = wheel.lab.wheel().parent
    for number in range(2, 16):
        make_wheel(folder, "addon", f"{number}.0", {}, requires=[f"gadget=={number}.0"])
    result = wheel("--with", "addon")
    assert (result.code, result.out.count("No solution found")) == (1, 1)
    assert "depends on gadget==2.0" in result.out
    assert max(map(len, result.out.splitlines())) < 450
    assert "gadget==15.0" in log_of(result.out).read_text()


def test_a_failure_that_a_skipped_patch_may_cause_names_that_patch(wheel):
    wheel.lab.patch()
    wheel.lab.recipe("for name in ORDER['reports']: report(name, 'failed', detail='It gives 41.')")
    failure, *_ = wheel("--skip-patch", "answer").out.split("\n\n")
    assert failure.splitlines() == [
        "failed: solve, random and tridiagonal. The wheels are at fault.",
        "  It gives 41.",
        "  A patch that was skipped may fix this (answer). Try it without --skip-patch.",
    ]


@pytest.mark.parametrize(
    ("evidence", "words"),
    [
        ("emulated", "passed under emulation (Wine 8.0)"),
        ("compiled", "compiled for the target, but did not run on it"),
        ("lowered", "only lowered"),
        ("inspected", "passed an inspection, and did not run"),
    ],
)
def test_weaker_evidence_is_never_shown_as_a_plain_pass(summary, evidence, words):
    weaker = [passed(name, evidence, "Wine 8.0: 2 cases") for name in KERNELS[1:]]
    out = summary(passed("solve"), *weaker, passed("fft", evidence))
    assert f"solve passed on hardware; random and tridiagonal {words}" in out
    assert f"1 check passed, with the evidence `{evidence}`." in out


def test_stand_ins_and_checks_that_did_not_run_stay_visible(summary):
    missed = [Check.not_run(f"p{n}", "There is no GPU.", "Use one.") for n in range(6)]
    asked = [Check.not_run(f"check:{n}", "There is no GPU.", kind="user") for n in "abcde"]
    stand_in = passed("fft", "lowered", "1 case, with a stand-in for cuFFT; contract kept")
    out = summary(*map(passed, KERNELS), stand_in, *missed, *asked)
    assert "fft used a stand-in for cuFFT." in out
    assert "check:a, check:b, check:c, check:d, check:e and 6 more: There is no GPU." in out
    assert out.count("Use one.") == 1


def test_a_package_that_imports_only_in_part_is_not_shown_as_whole(summary):
    detail = "flax 0.6: imported flax. Its module flax.optim does not import with this jax."
    whole = passed("package:chex", detail="chex 0.1: imported chex.", kind="package")
    out = summary(whole, passed("package:flax", detail=detail, kind="package"))
    assert [line.strip() for line in out.splitlines()] == ["Imports: chex, flax passed.", detail]


def test_only_the_fixes_that_were_run_count_as_tested(summary):
    bugs = KnownBugs(measured=True, fixed=(BUG,) * 5)
    ran = passed("known-bugs", detail="right answers on the CPU for 2 of 5 fixed bugs")
    assert "5 known bugs fixed (2 tested)" in summary(ran, known_bugs=bugs)
    not_run = Check.not_run("known-bugs", "It is too slow.")
    assert "5 known bugs fixed (none tested)" in summary(not_run, known_bugs=bugs)


def test_an_audit_that_tolerates_a_bug_or_skips_a_check_says_so(capsys):
    detail = "The binaries are not damaged; jaxlib: it asks for an executable stack, a known bug"
    tolerant = passed("audit-loading", "inspected", detail, "audit")
    cpu = passed("audit-cpu", "inspected", "jaxlib: it needs a CPU with AVX", "audit")
    print_checks([tolerant, cpu, Check.not_run("audit-dependencies", "No index.", kind="audit")])
    assert capsys.readouterr().out.splitlines() == [
        "Audit:   2 checks passed, 1 did not run.",
        "         jaxlib: it asks for an executable stack, a known bug",
        "Not run: audit-dependencies: No index.",
        "CPU:     jaxlib: it needs a CPU with AVX",
    ]


@pytest.mark.parametrize("variable", ["JAXBUILD_CACHE", "GITHUB_ACTIONS"])
def test_without_a_place_for_the_log_its_text_is_printed(capsys, monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, str(write(tmp_path / "a file", "")))
    failure = {"status": "failed", "blame": "wheels", "output": "the whole traceback"}
    print_checks([passed("solve").model_copy(update=failure)])
    out, err = capsys.readouterr()
    assert ("the whole traceback" in err, "The full output" in out) == (True, False)


def test_a_terminal_gets_wrapped_sentences_and_whole_commands(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    command = "jaxbuild wheel --platform linux-cpu --jax 0.4.30 --python 3.11"
    say(f"These wheels lack a patch, so `uv pip install a b` is no help. To get it: {command}")
    assert capsys.readouterr().out.splitlines() == [
        "These wheels lack a patch, so",
        "`uv pip install a b` is no help. To get",
        "it:",
        command,
    ]
