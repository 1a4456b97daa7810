"""Known bugs in builds, in `bugs` and in proofs.

Most tests use a stand-in catalogue for the stand-in project `demo`, with the real probe.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from jaxbuild.formats.catalog import bugs
from jaxbuild.formats.catalog.checks import PROBES
from jaxbuild.formats.catalog.patches import Patch
from tests.helpers.demo import DIFF, PLATFORM, write
from tests.helpers.environments import environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux")

REPRODUCERS = """
    import os, demo
    from reproducers import Wrong

    def answer():
        if demo.answer() != 42:
            raise Wrong(f"it gives {demo.answer()}")

    def answer_controls():
        return [demo.answer.__name__, getattr(demo, "extra", None)]

    def crash():
        os.abort()

    def never_right():
        raise Wrong("as ever")
"""


@pytest.fixture
def known(demo, tmp_path, monkeypatch):
    """Three bugs, of which the patch `answer` fixes one."""
    folder = tmp_path / "catalogue"
    write(folder / "data/bugs.toml", 'schema = 1\nproject = "demo"\nmeasured = ["1.0"]')
    entries = 'schema = 1\nmodule = "demo"\n'
    for name in ("crash", "answer", "never-right"):
        entries += f'[bugs.{name}]\nfunction = "f"\nsummary = "Wrong."\nreach = "ordinary"\n'
        entries += 'releases = "<3"\n'
    write(folder / "bugs/top.toml", entries)
    write(folder / "probes/reproducers/__init__.py", "class Wrong(Exception): ...")
    write(folder / "probes/reproducers/top.py", REPRODUCERS)
    write(folder / "probes/bug_controls.py", "def fingerprints(c): return {'control': str(c)}")
    for name in ("probe_bugs.py", "protocol.py", "shared_bytecode.py"):
        shutil.copy(PROBES / name, folder / "probes")
    monkeypatch.setattr(bugs, "RECIPES", folder)
    demo.release("1.0")
    fix(demo)
    return demo


def fix(demo, diff=DIFF, name="answer", bug="answer"):
    demo.patch(name, diff)
    file = demo.patches / name / "patch.toml"
    file.write_text(f'fixes = ["{bug}"]\n{file.read_text()}')


def run(demo, *arguments):
    own = ("--recipes", demo.recipes, "--patches", demo.patches, "--index-url", demo.server.index)
    return demo.jaxbuild(*arguments, *own)


def by_name(items):
    return {item["name"]: item for item in items}


def test_a_build_checks_its_fixes_and_is_not_failed_by_open_bugs(known):
    result = known.jaxbuild(*known.arguments("--out", "out"))
    report = json.loads(Path("out/report.json").read_text())
    assert by_name(report["checks"])["known-bugs"]["status"] == "passed"
    assert list(by_name(report["known_bugs"]["fixed"])) == ["answer"]
    assert list(by_name(report["known_bugs"]["open"])) == ["crash", "never-right"]
    assert "1 known bug fixed (1 tested), 2 open. There may be others." in result.out


def test_a_fix_without_effect_fails_the_wheels(known):
    fix(known, DIFF.replace("42", "43"))
    result = known.jaxbuild(*known.arguments("--out", "out", "--json"))
    check = by_name(result.json["checks"])["known-bugs"]
    assert (result.code, check["blame"]) == (1, "wheels")
    assert "it gives 43" in check["detail"]
    assert "--skip-patch answer" in check["remedy"]


def test_the_fix_for_a_rare_bug_is_tried_with_conformance(known, tmp_path, monkeypatch):
    entries = tmp_path / "catalogue/bugs/top.toml"
    entries.write_text(entries.read_text().replace("ordinary", "special"))
    monkeypatch.setattr(Patch, "is_built_in", True)
    fix(known, DIFF.replace("42", "43"))
    assert known.jaxbuild(*known.arguments("--out", "out")).code == 0
    result = run(known, "smoke", "out", "--conformance", "quick", "--json")
    check = by_name(result.json["checks"])["rare-bugs"]
    assert (result.code, check["blame"]) == (1, "wheels")
    assert run(known, "smoke", "out").code == 1


def test_a_fix_that_fails_its_check_is_not_counted_as_fixed(known):
    fix(known, DIFF.replace("42", "43"))
    known.build()
    result = run(known, "smoke", "out")
    assert (result.code, "bug fixed" in result.out) == (1, False)


def test_a_skipped_patch_leaves_its_bug_open(known):
    listed = known.plan("--skip-patch", "answer").json["known_bugs"]
    assert listed["fixed"] == []
    assert by_name(listed["open"])["answer"]["patch"] == "answer"


@pytest.mark.parametrize("upstreams", ["return 42", "return 6 * 7"])
def test_a_new_release_is_built_without_the_fixes_that_no_longer_fit(known, monkeypatch, upstreams):
    monkeypatch.setattr(Patch, "group", "top")  # So they count as built-in fixes.
    known.patch("more", "--- /dev/null\n+++ b/demo/more.py\n@@ -0,0 +1 @@\n+1\n")
    monkeypatch.setattr("tests.helpers.demo.SOURCE", f"def answer():\n    {upstreams}\n")
    known.release("2.0")
    result = known.build("--json")
    assert result.code == 0, result.err
    assert result.json["wheels"][0]["patches"] == ["more"]
    assert list(by_name(result.json["skipped_patches"])) == ["answer"]
    assert result.json["known_bugs"]["fixed"] == []
    listed = run(known, "bugs", "--platform", PLATFORM, "--jax", "latest", "--json").json
    assert by_name(listed["bugs"])["answer"]["status"] == "open"

    wheel = next(known.server.files.glob("demo-2.0-*"))
    repacked = known.jaxbuild("repack", wheel, "--patches", known.patches, "--json")
    assert repacked.code == 0, repacked.err
    assert [patch["name"] for patch in repacked.json["skipped_patches"]] == ["answer"]
    assert "do not fit 2.0" in repacked.json["notes"][0]


def test_a_known_issue_ends_with_the_bug_that_causes_it(known):
    known.recipe('[checks.known_issues.untested]\nsummary = "Not tested."\nbug = "answer"')
    assert known.plan().json["known_issues"] == []
    assert list(by_name(known.plan("--skip-patch", "answer").json["known_issues"])) == ["untested"]


def test_a_release_that_was_not_measured_is_never_said_to_have_no_bugs(known):
    result = run(known, "bugs", "--platform", PLATFORM, "--jax", "3.0")
    assert "not been measured" in result.out
    assert "0 known" not in result.out
    guessed = run(known, "bugs", "--platform", PLATFORM, "--jax", "2.0", "--json").json
    assert (guessed["measured"], len(guessed["bugs"])) == (False, 3)


def test_a_release_before_the_first_measured_one_is_tried_for_its_bugs(known, tmp_path):
    listing = tmp_path / "catalogue/bugs/top.toml"
    listing.write_text(listing.read_text().replace('"<3"', '">=1,<3"'))
    shutil.rmtree(known.patches / "answer")
    known.recipe().write_text(known.recipe().read_text().replace('">=1"', '"*"'))
    early = environment(tmp_path / "early", known.publish("0.5"), known.engine("0.5"))
    result = run(known, "bugs", "--env", early, "--json")
    seen = {bug["name"]: bug["present"] for bug in result.json["bugs"]}
    assert seen == {"crash": None, "answer": True, "never-right": True}


def test_an_environment_is_tried_past_a_crash(known, tmp_path):
    engine = known.engine("1.0")
    stock = environment(tmp_path / "stock", known.publish("1.0"), engine)
    result = run(known, "bugs", "--env", stock, "--json")
    seen = {bug["name"]: bug["present"] for bug in result.json["bugs"]}
    assert (result.code, seen) == (1, {"crash": None, "answer": True, "never-right": True})
    assert f"jaxbuild wheel --platform {PLATFORM}" in result.json["remedy"]

    known.build()
    ours = environment(tmp_path / "ours", *Path("out").resolve().glob("*.whl"))
    result = run(known, "bugs", "--env", ours, "--json")
    answer = by_name(result.json["bugs"])["answer"]
    assert (result.code, answer["status"], answer["present"]) == (0, "fixed", False)

    (module,) = ours.rglob("demo/__init__.py")
    module.unlink()
    module.write_text("raise ImportError('broken')")
    result = run(known, "bugs", "--env", ours, "--json")
    answer = by_name(result.json["bugs"])["answer"]
    assert (result.code, answer["status"], answer["present"]) == (3, "open", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new_line", "code", "verdict"),
    [
        ("return 42", 0, "proven"),
        ("return 43", 1, "ineffective"),
        ("return 42\n+extra = 1", 1, "harmful"),
    ],
)
def test_a_fix_is_proven_by_its_bug_and_its_controls(known, new_line, code, verdict):
    lines = 1 + len(new_line.splitlines())
    fix(known, DIFF.replace("return 42", new_line).replace("+1,2", f"+1,{lines}"))
    result = run(known, "patch", "check", "answer", "--prove", "--json")
    assert (result.code, [row["verdict"] for row in result.json["results"]]) == (code, [verdict])


def test_ends_are_the_first_and_last_release_that_have_a_set(known):
    known.release("1.1", "1.2")
    known.publish("1.3")
    result = run(known, "patch", "check", "answer", "--ends", "--json")
    assert [row["release"] for row in result.json["results"]] == ["1.0", "1.2"]


def test_a_conflict_names_both_patches_and_the_way_out(demo):
    demo.release("1.0")
    demo.patch("first")
    comment = "+# A comment.\n def answer():\n"
    demo.patch(
        "harmless", "--- a/demo/__init__.py\n+++ b/demo/__init__.py\n@@ -1 +1,2 @@\n" + comment
    )
    demo.patch("second", DIFF.replace("42", "6 * 7"))
    folders = ("--recipes", demo.recipes, "--patches", demo.patches)
    repacked = demo.jaxbuild("repack", demo.publish("1.0"), *folders)
    for result in (demo.build(), repacked, run(demo, "patch", "check", "second")):
        assert result.code
        assert "To keep second, add --skip-patch first." in result.out + result.err
    assert demo.build("--skip-patch", "first").code == 0


def test_a_patch_in_a_group_is_edited_where_it_lies(demo):
    demo.release("1.0")
    demo.patch("group/answer")
    command = ("patch", "new", "answer", "--platform", PLATFORM)
    assert run(demo, *command).code == 0
    module = Path("answer-work/demo/__init__.py")
    module.write_text(module.read_text() + "more = 1\n")
    assert run(demo, *command).code == 0
    assert [path.name for path in demo.patches.iterdir()] == ["group"]
    assert len(list(demo.patches.glob("group/answer/*.diff"))) == 2


def test_the_shipped_bugs_are_listed_without_a_network(jaxbuild):
    result = jaxbuild("bugs", "--jax", "0.6.2", "--platform", "linux-cpu", "--json")
    bug = by_name(result.json["bugs"])["matrix-rank-rtol"]
    assert (result.code, bug["status"], bug["patch"]) == (0, "fixed", "matrix-rank-rtol")
    assert "link" in bug


@pytest.mark.optin
@pytest.mark.registry
def test_stock_jax_has_the_bugs_that_our_default_set_lacks(jaxbuild, tmp_path):
    report = jaxbuild("wheel", "--no-smoke", "--out", "set", "--json").json
    fixed = set(by_name(report["known_bugs"]["fixed"]))
    folder = environment(tmp_path / "env")
    install = [find_uv_bin(), "pip", "install", "--quiet", "--python", folder]
    subprocess.run([*install, f"jax=={report['jax']}"], check=True)
    result = jaxbuild("bugs", "--env", folder, "--json")
    assert result.code == 1
    assert {bug["name"] for bug in result.json["bugs"] if bug["present"]} >= fixed
    assert jaxbuild("smoke", "--env", folder).code == 0

    subprocess.run([*install, "-r", "set/requirements.txt"], check=True)
    result = jaxbuild("bugs", "--env", folder, "--json")
    assert result.code == 0
    assert {bug["name"] for bug in result.json["bugs"] if bug["status"] == "fixed"} == fixed
