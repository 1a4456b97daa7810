import json

import pytest

from jaxbuild.formats.report import Report
from tests.workflows.index.sets import edit_report, make_set


def job(name):
    names = {"platform": "linux-cpu", "python": "3.11", "jax": "0.7.2", "name": name}
    return names | {"runner": "any", "identifier": "cp311-manylinux_x86_64", "compiles": False}


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ('{"error": {"message": "No disk.", "remedy": "Free some."}}', "No disk."),
        ("", "stopped before the build ended"),
        (None, "stopped before the build ended"),
    ],
)
def test_a_job_with_no_report_leaves_a_failure_that_the_index_records(
    jaxbuild, tmp_path, printed, expected
):
    if printed is not None:
        (tmp_path / "printed.json").write_text(printed)
    summary = jaxbuild("workflow", "finish", json.dumps(job("set")), "sets", "printed.json").out
    assert "Python 3.11: failed" in summary
    assert expected in summary
    assert "failure recorded" in jaxbuild("index", "add", "site", "sets/set").out


def test_a_checks_text_stays_text_in_the_summary(jaxbuild, tmp_path):
    folder = make_set(tmp_path, detail="a | b\n<img> [é](https://me:hunter2@host.example/)")
    summary = jaxbuild("workflow", "finish", json.dumps(job(folder.name)), ".", "absent").out
    (row,) = (line for line in summary.splitlines() if line.startswith("| solve"))
    assert row.count("|") == 5
    assert row.isascii()
    assert not any(text in row for text in ("<img", "[", "hunter2"))


def test_gathering_holds_back_only_the_sets_that_it_cannot_complete(jaxbuild, server, tmp_path):
    folders = [make_set("sets", release, upstream=server) for release in ("0.7.1", "0.7.2")]
    for folder in folders:
        edit_report(folder, lambda report: report["wheels"][1].update(closed=True))
        jaxbuild("workflow", "finish", json.dumps(job(folder.name)), "sets", "absent")
    assert not list(tmp_path.glob("sets/*/jaxlib-*"))
    next(server.files.glob("jaxlib-0.7.1-*")).unlink()
    jobs = [job(name) for name in (*(folder.name for folder in folders), "lost")]
    (tmp_path / "sets/matrix.json").write_text(json.dumps({"include": jobs}))

    assert jaxbuild("workflow", "gather", "sets").code == 0
    assert Report.read(tmp_path / "sets/lost/failed-report.json").status == "failed"
    results = jaxbuild("index", "add", "site", *folders, "--json").json["results"]
    assert [result["outcome"] for result in results] == ["refused", "added"]
