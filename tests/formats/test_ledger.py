"""A failure stays with its wheels, through builds, folders, machines and indexes."""

import json
import shutil

import pytest

from jaxbuild.formats.ledger import joined, standing
from jaxbuild.formats.report import Check, Report
from tests.helpers.lab import ALL_PASS, KERNELS, Lab
from tests.workflows.index.sets import edit_report, files_of, links_of, records_of

pytestmark = pytest.mark.slow

FAILS = "report('solve', 'failed'); report('random'); report('tridiagonal')"


@pytest.fixture
def lab(tmp_path, jaxbuild):
    return Lab(tmp_path, jaxbuild)


@pytest.fixture
def add(jaxbuild):
    return lambda *arguments: jaxbuild("index", "add", "site", *arguments)


@pytest.fixture
def another_machine(monkeypatch, tmp_path_factory):
    return lambda: monkeypatch.setenv("JAXBUILD_FAILURES", str(tmp_path_factory.mktemp("failures")))


def build(lab, probe, *more, evidence="hardware"):
    lab.recipe(probe, f'{KERNELS}evidence = "{evidence}"\n')
    return lab.build(*more)


def offered(tmp_path):
    pages = tmp_path.glob("site/*/links.html")
    return [n for p in pages for n, link in links_of(p).items() if "data-yanked" not in link.attrs]


def test_a_failed_rebuild_holds_back_the_same_wheels_wherever_they_are(
    lab, add, another_machine, tmp_path
):
    assert build(lab, FAILS, "--no-smoke").code == 0
    shutil.copytree("out", "copy")
    assert build(lab, FAILS).code == 1
    held = add("copy")
    assert (held.code, "`solve`" in held.err) == (1, True)
    another_machine()
    assert add("out").code == 1
    assert add("copy").code == 1
    assert not offered(tmp_path)


def test_only_a_pass_that_is_as_strong_clears_a_failure(lab, jaxbuild):
    assert build(lab, FAILS).code == 1
    shutil.rmtree("out")
    assert jaxbuild("cache", "prune", "--all").code == 0
    untested = build(lab, ALL_PASS, "--no-smoke")
    assert (untested.code, untested.checks["solve"]["status"]) == (1, "failed")
    assert "in an earlier run" in untested.checks["solve"]["remedy"]
    assert build(lab, "sys.exit(77)").code == 1
    assert build(lab, FAILS, evidence="compiled").code == 1
    assert build(lab, ALL_PASS, evidence="compiled").code == 1
    assert build(lab, ALL_PASS).code == 0
    assert build(lab, ALL_PASS, "--no-smoke").code == 0


def test_the_folder_alone_remembers_a_failure_of_the_first_release(lab, another_machine, tmp_path):
    build(lab, FAILS)
    path = tmp_path / "out/failed-report.json"
    report = json.loads(path.read_text())
    for check in report["checks"]:
        del check["kind"], check["time"], check["probe"]
    path.write_text(json.dumps(report))
    another_machine()
    assert build(lab, ALL_PASS, "--no-smoke").code == 1


def test_a_crash_after_the_last_line_is_cleared_by_that_probe_alone(lab):
    assert build(lab, f"{ALL_PASS}\nsys.exit(3)").checks["own"]["status"] == "failed"
    lab.recipe()
    recipe = lab.recipes / "gadget.toml"
    recipe.write_text(recipe.read_text().replace("probes.own", "probes.other"))
    assert lab.build().code == 1
    assert build(lab, ALL_PASS).code == 0


def test_too_little_evidence_is_no_failure_of_the_wheels(lab, add, tmp_path):
    assert build(lab, ALL_PASS, "--no-smoke").code == 0
    assert build(lab, ALL_PASS, "--no-smoke", "--require", "hardware").code == 1
    assert add("out").code == 0
    assert offered(tmp_path)
    assert build(lab, ALL_PASS, "--no-smoke").code == 0


def test_an_index_holds_wheels_back_until_they_pass_after_their_failure(
    lab, add, another_machine, tmp_path
):
    for name, probe, *more in [("early", ALL_PASS), ("bad", FAILS), ("blind", FAILS, "--no-smoke")]:
        another_machine()
        build(lab, probe, *more)
        shutil.move("out", name)
    assert add("early", "bad").code == 1
    lab.patch()
    assert lab.build("--no-smoke").code == add("out").code == 0  # Other wheels pass meanwhile.
    shutil.rmtree(lab.patches / "answer")
    assert [add(name).code for name in ("blind", "early", "blind")] == [1, 1, 1]
    assert not [name for name in offered(tmp_path) if "+" not in name]


def test_published_wheels_that_fail_are_yanked_until_they_pass(lab, add, jaxbuild, tmp_path):
    build(lab, ALL_PASS)
    add("out")
    build(lab, FAILS)
    assert "withdrawn" in add("out").err
    assert jaxbuild("index", "yank", "site", "*", "--undo").code == 1
    assert not offered(tmp_path)
    build(lab, ALL_PASS)
    assert "updated" in add("out").out
    assert offered(tmp_path)
    assert [record["status"] for record in records_of(tmp_path / "site").values()] == ["passed"]


def not_run_on_hardware(report):
    for check in report["checks"]:
        check["evidence"] = check["evidence"] or "hardware"
    report["evidence"] = "hardware"


@pytest.mark.parametrize(
    "change",
    [
        not_run_on_hardware,
        lambda report: report.update(evidence="hardware"),
        lambda report: report.update(evidence=None),
        lambda report: report.update(status="planned"),
        lambda report: report.update(checks=[]),
        lambda report: report["checks"][0].update(status="failed"),
        lambda report: report["checks"][0].update(evidence=None),
        lambda report: report["checks"][0]["wheels"].update({"other.whl": "0" * 64}),
    ],
)
def test_a_report_that_contradicts_itself_is_refused_and_can_be_built_again(lab, add, change):
    lab.build("--no-smoke")
    edit_report(lab.folder / "out", change)
    for result in (add("out", "--require", "hardware"), lab.smoke("out")):
        assert (result.code, "is inconsistent" in result.err) == (2, True)
    assert lab.build("--no-smoke").code == 0


def test_smoke_with_other_recipes_keeps_a_probes_failure(lab):
    lab.build()
    lab.recipe(more=f'{KERNELS}[checks.probes.mine]\nscript = "mine.py"\n')
    (lab.recipes / "mine.py").write_text("raise SystemExit(1)")
    assert lab.smoke("out").code == 1
    lab.recipe()
    assert lab.smoke("out").checks["mine"]["status"] == "failed"
    assert json.loads((lab.folder / "out/report.json").read_text())["status"] == "failed"
    assert lab.smoke().code == 1


def test_skipped_patches_and_known_issues_are_said_everywhere(lab, add, jaxbuild, tmp_path):
    issue = '[checks.known_issues.nan]\nsummary = "It gives NaN."\ncases = ["solve/big"]\n'
    lab.recipe(f"assert ORDER['leave_out'] == ['solve/big']\n{ALL_PASS}", KERNELS + issue)
    lab.patch()
    own, skip = ("--recipes", lab.recipes, "--patches", lab.patches), ("--skip-patch", "answer")
    where = ("--platform", lab.platform)
    wheel = ("wheel", *where, "--find-links", lab.wheel().parent, "--index-url", lab.patches)
    job = {"platform": lab.platform, "python": "3.11", "jax": "1.0", "name": "out"}
    job |= {"runner": "any", "identifier": "any", "compiles": False}
    for arguments in [
        (*wheel, *own, *skip, "--dry-run"),
        (*wheel, *own, *skip, "--out", "out"),
        ("smoke", "out", *own),
        ("repack", lab.wheel(), *where, *own, *skip),
        ("workflow", "finish", json.dumps(job), ".", "absent"),
    ]:
        result = jaxbuild(*arguments)
        assert result.code == 0, result.err
        assert "The patch answer was skipped, so this bug stays: 42." in result.out
        assert "Known issue: It gives NaN. Not tested: solve/big." in result.out
    add("out")
    (record,) = records_of(tmp_path / "site").values()
    assert record["skipped_patches"] == [{"name": "answer", "bug": "42."}]
    assert record["known_issues"][0]["summary"] == "It gives NaN."


def test_wheels_from_an_index_of_the_users_own_are_mirrored(demo, add, tmp_path):
    demo.release("1.0")
    wheels = demo.build("--json").json["wheels"]
    assert [wheel["inputs"][0]["public"] for wheel in wheels] == [False, False]
    assert add("out").code == 0
    assert not [name for name, data in files_of(tmp_path / "site").items() if b"127.0.0.1" in data]


def conformance(status, level, evidence="hardware"):
    summary = {"level": level, "target": "", "operations": {}, "skipped": {}}
    return Check(
        name="conformance",
        kind="conformance",
        status=status,
        evidence=evidence,
        detail="",
        conformance={**summary, "no_longer_failing": {}},
    )


def test_a_sample_does_not_clear_a_failure_among_all_the_cases():
    failure = conformance("failed", "full", "compiled")
    assert standing([failure], [conformance("passed", "quick")]) == [failure]
    assert standing([failure], [conformance("passed", "full", "lowered")]) == [failure]
    assert standing([failure], [conformance("passed", "full", "compiled")]) == []
    assert standing([conformance("failed", "quick")], [conformance("passed", "full")]) == []


def test_a_sample_does_not_replace_a_pass_of_all_the_cases():
    full, quick = conformance("passed", "full"), conformance("passed", "quick")
    report = Report(
        platform="linux-cpu", jax="1", python="3.11", status="passed", evidence=None, wheels=()
    )
    assert joined(report.with_checks([full]), [quick]).checks == (full,)
    assert joined(report.with_checks([quick]), [full]).checks == (full,)


def test_a_signed_url_is_neither_published_nor_left_as_a_dead_link(
    demo, add, tmp_path, monkeypatch
):
    demo.release("1.0")
    link = demo.server._link
    monkeypatch.setattr(demo.server, "_link", lambda f: link(f).replace("#", "?Signature=hunter2#"))
    assert demo.build().code == add("out", "--link").code == 0
    published = files_of(tmp_path / "site")
    assert not [name for name, data in published.items() if b"hunter2" in data or b"127.0" in data]
    assert len([name for name in published if name.endswith(".whl")]) == 2
