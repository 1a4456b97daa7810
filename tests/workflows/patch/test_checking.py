import io
import random
import tarfile
import tomllib
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.patches import PatchFile
from tests.helpers.demo import DIFF, SOURCE
from tests.helpers.wheels import make_wheel
from tests.tools.patching.support import write_files, write_patch

FIXED = SOURCE.replace("41", "42")
REWRITTEN = "def answer():\n    return 40 + 1\n"


def test_the_range_and_its_two_neighbours_are_checked(bench):
    bench.release("1.0", "1.1", "1.2", "1.3", "1.4rc1", "1.4")
    bench.release("1.5", "1.6", source=FIXED)
    bench.server.attributes["demo-1.1-py3-none-any.whl"] = {"data-yanked": ""}
    bench.patch(">=1.2,<1.5")
    applies = dict.fromkeys(("1.2", "1.3", "1.4"), "applies")
    assert bench.check() == (0, {"1.0": "unavailable", **applies, "1.5": "obsolete"})
    assert [row["in_range"] for row in bench.results] == [False, True, True, True, False]


def test_a_stale_patch_is_a_conflict_shown_beside_the_new_code(bench):
    bench.release("1.9")
    bench.release("1.10", "2.0", source=REWRITTEN)
    bench.patch()
    assert bench.check() == (1, {"1.9": "applies", "1.10": "conflict", "2.0": "conflict"})
    text = bench.run("check", "answer").out
    assert text.startswith("        1.9 1.10 2.0\n        0   0    0\nanswer  +   C    C\n")
    assert "   def answer():  |     2     return 40 + 1\n" in text
    assert "jaxbuild patch new answer --jax 1.10 --patches 'my patchés'" in text


def test_edits_that_upstream_has_made_are_obsolete(bench):
    bench.release("1.0", source=FIXED)
    bench.patch()
    assert bench.check() == (1, {"1.0": "obsolete"})


def test_a_patch_meets_the_files_as_earlier_patches_leave_them(bench):
    bench.release("1.0")
    bench.patch(name="a-first", diff=DIFF.replace("42", "7"))
    bench.patch(name="b-rival")
    bench.patch(name="c-sequel", diff=DIFF.replace("41", "7"))
    assert bench.check(name="b-rival") == (1, {"1.0": "conflict"})
    assert bench.check(name="c-sequel") == (0, {"1.0": "applies"})


def test_a_range_is_in_the_versions_of_its_own_target(bench):
    bench.release("1.0", engine="7")
    bench.release("1.1", "1.2", engine="8")
    diff = "--- a/engine/__init__.py\n+++ b/engine/__init__.py\n@@ -1 +1 @@\n-speed = 1\n+v = 2\n"
    bench.patch("==8", diff, target="engine")
    assert bench.check() == (0, {"1.0": "unavailable", "1.1": "applies", "1.2": "applies"})


def test_an_sdist_takes_diffs_and_requirements(bench):
    files = {"demo/__init__.py": SOURCE, "PKG-INFO": "Name: demo\nRequires-Dist: numpy>=2\n"}
    with tarfile.open(bench.server.files / "demo-1.0.tar.gz", "w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"demo-1.0/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    bench.patch()
    bound = {"kind": "requirements", "target": "demo", "require": ["numpy<2"]}
    write_patch(bench.patches / "bound", [bound])
    assert bench.check() == (0, {"1.0": "applies"})
    assert bench.check(name="bound") == (1, {"1.0": "conflict"})


@pytest.mark.parametrize("ranges", [True, False])
def test_only_what_is_needed_is_read_and_only_once(bench, ranges):
    bench.server.ranges = ranges
    bench.release("1.0", files={"demo/big.bin": random.Random(0).randbytes(1 << 20)})
    bench.patch()
    assert bench.check() == (0, {"1.0": "applies"})
    assert bool(list(bench.demo.cache.rglob("*.whl"))) != ranges
    bench.server.requests.clear()
    bench.patch(diff=DIFF.replace("41", "40"))
    assert bench.check("--offline") == (1, {"1.0": "conflict"})
    assert not bench.server.requests


def test_a_damaged_cache_is_read_again(bench):
    bench.release("1.0")
    bench.patch()
    bench.check()
    for entry in [*bench.demo.cache.rglob("members/*"), *bench.demo.cache.rglob("fits/*")]:
        entry.write_text('"junk"')
    assert bench.check() == (0, {"1.0": "applies"})


def test_a_wheel_that_is_always_built_from_source_is_unavailable(bench):
    make_wheel(bench.server.files, "jax", "0.3.5", {}, requires=["jaxlib==0.3.5"])
    assert bench.check("--jax", "0.3.5", name="int64-arange") == (0, {"0.3.5": "unavailable"})


def test_latest_and_nightly_name_the_newest_of_their_kind(bench):
    bench.release("1.0", "1.1", "1.2.dev1")
    bench.release("1.2.dev2", source=REWRITTEN)
    bench.patch("<=1.2")
    asked = ("--jax", "latest", "--jax", "nightly", "--nightly-index", bench.server.index)
    assert bench.check(*asked) == (1, {"1.1": "applies", "1.2.dev2": "conflict"})


def test_a_source_edit_is_unavailable_without_its_tree(bench, tmp_path):
    bench.release("1.0")
    edit = {"kind": "diff", "target": "source:xla", "versions": "==0.5", "file": "x.diff"}
    write_patch(bench.patches / "answer", [edit], {"x.diff": DIFF}, platforms=["linux-demo"])
    assert bench.check() == (0, {"0.5": "unavailable", "1.0": "unavailable"})
    tree = write_files(tmp_path / "xla", {"demo/__init__.py": SOURCE})
    assert bench.check("--jax", "0.5", "--source", f"xla={tree}") == (0, {"0.5": "applies"})
    assert (tree / "demo/__init__.py").read_text() == SOURCE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["answr"], "Did you mean 'answer'?"),
        (["answer", "--jax", "1.1"], "Did you mean 1.0 or 1.2?"),
        (["answer", "--jax", "soon"], "not a release"),
        (["answer", "--source", "xla"], "names no folder"),
        (["answer", "--source", "xla=."], "None of these patches edits"),
    ],
)
def test_bad_input_is_named(bench, arguments, message):
    bench.release("1.0", "1.2")
    bench.patch()
    result = bench.run("check", *arguments)
    assert (result.code, message in result.err) == (2, True), result.err


def test_an_index_without_the_project_is_an_error_and_not_a_clean_check(bench):
    bench.patch()
    assert bench.run("check", "answer").code == 2


def test_list_shows_a_users_patches_with_ours(bench, jaxbuild):
    bench.patch(">=1.2,<1.5")
    assert "demo >=1.2,<1.5" in jaxbuild("patch", "list", "--patches", bench.patches).out
    listed = jaxbuild("patch", "list", "--patches", bench.patches, "--json").json["patches"]
    assert len(listed) > 1
    assert (listed[-1]["name"], listed[-1]["edits"][0]["versions"]) == ("answer", ">=1.2,<1.5")


def test_the_manuals_patch_file_is_valid():
    page = Path(__file__).parents[3] / "docs/reference/patch-files.md"
    example = page.read_text(encoding="utf-8").split("```toml")[1].split("```")[0]
    kinds = [edit.kind for edit in PatchFile.model_validate(tomllib.loads(example)).edits]
    assert kinds == ["diff", "rewrite", "add", "requirements"]


def test_a_source_edits_conflict_is_not_sent_to_patch_new(bench, tmp_path):
    bench.release("1.0")
    bench.patch(target="source:xla")
    tree = write_files(tmp_path / "xla", {"demo/__init__.py": REWRITTEN})
    result = bench.run("check", "answer", "--jax", "1.0", "--source", f"xla={tree}")
    assert result.code == 1
    assert "git diff" in result.out
    assert "patch new" not in result.out
