"""The table of operations, from made-up conformance results."""

import pytest

from tests.workflows.index.sets import edit_report, make_set, records_of

MARKUP = "<img src=x onerror=alert(1)> cannot be compiled."


def operation(cases, evidence="hardware", **more):
    aspects = {"value": "passed", "derivative": "passed", **more.pop("aspects", {})}
    return {"cases": cases, "aspects": aspects, "evidence": evidence, **more}


def set_with(parent, operations, level="quick", **options):
    evidence = options.get("evidence", "hardware")
    summary = {"level": level, "target": "", "skipped": {}, "no_longer_failing": {}}
    check = {"name": "conformance", "kind": "conformance", "status": "passed", "detail": ""}
    check |= {"evidence": evidence, "conformance": {**summary, "operations": operations}}

    def change(report):
        report["checks"].append(check)
        report["known_issues"] = [{"name": "no-qr", "summary": MARKUP}]

    folder = make_set(parent, **options)
    edit_report(folder, change)
    return folder


def rows(page):
    cells = "[...row.cells].map((cell) => cell.innerText.trim())"
    every = "[...document.querySelectorAll('#operation-table tbody tr')]"
    return page.run(f"return {every}.map((row) => {cells})")


@pytest.mark.needs("chromium", "chromedriver")
def test_the_page_compares_the_platforms_and_explains_a_problem(page, add, site, tmp_path):
    good, compiled = operation({"passed": 2}), operation({"passed": 1}, "compiled")
    known = {"known_issues": ["no-qr"]}
    troubled = {
        "add": operation({"changed": 1}, aspects={"value": "changed"}, patches=["a-fix"]),
        "fft": operation({"passed": 3, "known": 1}, aspects={"value": "known"}, **known),
        "qr": operation({"known": 2}, None, aspects={"value": "known"}, **known),
        "tan": operation({"known": 1}, aspects={"derivative": "known"}, **known),
    }
    on_a_gpu = {"add": compiled, "fft": {"cases": {"skipped": 1}, "aspects": {}, "evidence": None}}
    folders = [
        set_with(tmp_path, dict.fromkeys(troubled, good), "full"),
        set_with(tmp_path, {"add": good}, release="0.6.0"),
        set_with(tmp_path, on_a_gpu, platform="linux-cuda13", evidence="compiled"),
        set_with(tmp_path, troubled, platform="linux-iree"),
        make_set(tmp_path, platform="win-cpu"),
    ]
    assert add(*folders).code == 0
    page.open((site / "index.html").as_uri())
    assert page.wait(lambda: rows(page)) == [
        ["fft", "✓ matches", "skipped", "! 1 of 4 fail"],
        ["qr", "✓ matches", "\N{EN DASH}", "✗ fails"],
        ["tan", "✓ matches", "\N{EN DASH}", "! derivative"],
        ["add", "✓ matches", "✓ compiles", "≈ patched"],
    ]
    totals = [cell.text for cell in page.all("#operation-table thead strong")]
    assert totals == ["4 of 4 match", "1 of 1 compile", "1 of 4 match"]

    page.all("#only-problems")[0].click()
    assert len(rows(page)) == 3
    page.all("#operation-name")[0].send_keys("QR")
    page.all("#operation-table button")[0].click()
    assert len(rows(page)) == 2
    assert f"Known issue: {MARKUP}" in rows(page)[1][0]

    page.choose(release="0.6.0")
    page.wait(lambda: "0.6.0, quick" in page.run("return byId('operation-table').innerText"))
    assert not page.complaints()


def test_a_second_copy_of_a_set_brings_only_better_results(add, site, tmp_path):
    def level_after(folder):
        assert add(folder).code == 0
        (record,) = records_of(site).values()
        levels = [c["conformance"]["level"] for c in record["checks"] if c["conformance"]]
        assert levels == [record["conformance"]] * bool(record["conformance"])
        return record["conformance"]

    results = {"add": operation({"passed": 1}, "emulated")}
    assert level_after(make_set(tmp_path / "a", evidence="emulated")) is None
    assert level_after(set_with(tmp_path / "b", results, "full", evidence="emulated")) == "full"
    assert level_after(set_with(tmp_path / "c", results, evidence="emulated")) == "full"
    assert level_after(make_set(tmp_path / "d")) == "full"


@pytest.mark.needs("chromium", "chromedriver")
def test_the_page_lists_the_fixed_and_the_open_bugs(page, add, site, tmp_path):
    bug = {"name": "a", "function": "jax.numpy.f", "summary": MARKUP, "reach": "ordinary"}
    fixed = [bug | {"patch": "a-fix", "link": "javascript:alert(1)"}]
    listed = {"measured": True, "fixed": fixed, "open": [bug, bug | {"name": "b"}]}
    folder = make_set(tmp_path)
    edit_report(folder, lambda report: report.update(known_bugs=listed))
    assert add(folder).code == 0
    page.open((site / "index.html").as_uri())
    assert "1 fixed, 2 open. There may be others." in page.details()
    assert MARKUP in page.details()
    assert (len(page.all(".bugs li")), page.all(".bugs a, .bugs img")) == (3, [])
