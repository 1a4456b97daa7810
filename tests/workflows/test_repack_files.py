import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.demo import DIFF, SOURCE, write
from tests.helpers.wheels import make_wheel, members_of
from tests.tools.patching.support import write_patch


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path / "mes roués", "demo", "1.0", {"demo/__init__.py": SOURCE})


def written():
    return sorted(Path("dist").glob("*"))


def test_a_diff_gives_a_labelled_wheel_and_leaves_the_input(jaxbuild, wheel, tmp_path):
    before = wheel.read_bytes()
    [record] = jaxbuild(
        "repack", wheel, "--patch", write(tmp_path / "my fix.diff", DIFF), "--json"
    ).json["wheels"]
    assert [path.name for path in written()] == [record["file"]]
    assert record["version"].startswith("1.0+jb.")
    assert b"return 42" in members_of(written()[0])["demo/__init__.py"]
    assert wheel.read_bytes() == before


def test_repack_and_wheel_give_the_same_bytes(demo, jaxbuild):
    demo.engine("1.0")
    wheel = demo.publish("1.0")
    demo.patch()
    built = demo.build("--json").json["wheels"][0]
    repacked = jaxbuild("repack", wheel, "--patches", demo.patches, "--json").json["wheels"][0]
    assert (repacked["file"], repacked["sha256"]) == (built["file"], built["sha256"])


def test_where_nothing_applies_it_says_so_and_writes_nothing(jaxbuild, wheel):
    result = jaxbuild("repack", wheel)
    assert (result.code, Path("dist").exists()) == (0, False)
    assert "nothing was written" in result.out


def test_a_patch_that_is_already_there_is_obsolete(jaxbuild, wheel, tmp_path):
    diff = write(tmp_path / "fix.diff", DIFF)
    jaxbuild("repack", wheel, "--patch", diff)
    result = jaxbuild("repack", *written(), "--patch", diff)
    assert "fix is obsolete" in result.out
    assert len(written()) == 1


def test_a_label_that_only_the_file_name_has_is_mended(jaxbuild, wheel):
    renamed = wheel.rename(wheel.with_name("demo-1.0+cuda12.cudnn89-py3-none-any.whl"))
    [record] = jaxbuild("repack", renamed, "--json").json["wheels"]
    version = record["version"]
    assert version.startswith("1.0+cuda12.cudnn89.jb.")
    metadata = members_of(written()[0])[f"demo-{version}.dist-info/METADATA"]
    assert f"Version: {version}\n".encode() in metadata


def test_a_diff_goes_to_the_wheel_that_holds_its_files(jaxbuild, wheel, tmp_path):
    other = make_wheel(tmp_path, "engine", "1.0", {"engine/__init__.py": ""})
    diff = write(tmp_path / "fix.diff", DIFF)
    assert jaxbuild("repack", other, wheel, "--patch", diff).code == 0
    assert [path.name[:5] for path in written()] == ["demo-"]
    write(diff, DIFF.replace("demo/", "absent/"))
    assert jaxbuild("repack", other, wheel, "--patch", diff).code == 2


def test_if_one_wheel_fails_none_is_written(jaxbuild, wheel, tmp_path):
    stale = make_wheel(tmp_path, "demo", "2.0", {"demo/__init__.py": "answer = 7\n"})
    result = jaxbuild("repack", wheel, stale, "--patch", write(tmp_path / "fix.diff", DIFF))
    assert (result.code, written()) == (2, [])


@pytest.mark.parametrize(
    ("platforms", "tag", "more", "applied"),
    [
        ("win-*", "py3-none-win_amd64", (), True),
        ("win-*", "py3-none-manylinux2014_x86_64", (), False),
        ("*", "py3-none-musllinux_1_2_riscv64", (), True),
        ("linux-tpu", "py3-none-any", (), False),
        ("linux-tpu", "py3-none-any", ("--platform", "linux-tpu"), True),
    ],
)
def test_a_platforms_patch_goes_only_to_its_wheels(demo, jaxbuild, platforms, tag, more, applied):
    demo.patch()
    spec = demo.patches / "answer/patch.toml"
    write(spec, f'platforms = ["{platforms}"]\n' + spec.read_text())
    result = jaxbuild("repack", demo.publish("1.0", tag=tag), "--patches", demo.patches, *more)
    assert (result.code, bool(written())) == (0, applied)


def test_a_patch_that_the_platforms_recipe_lists_is_applied(demo, jaxbuild):
    demo.patch()
    spec = demo.patches / "answer/patch.toml"
    write(spec, "platforms = []\n" + spec.read_text())
    demo.recipe(top='patches = ["answer"]')
    command = ("repack", demo.publish("1.0"), "--patches", demo.patches, "--recipes", demo.recipes)
    assert jaxbuild(*command, "--json").json["wheels"] == []
    [record] = jaxbuild(*command, "--platform", "linux-demo", "--json").json["wheels"]
    assert record["patches"] == ["answer"]


def test_what_a_rewrite_prints_stays_out_of_the_json(jaxbuild, wheel, tmp_path):
    edit = {"kind": "rewrite", "target": "demo", "script": "talk.py", "paths": ["demo/*.py"]}
    script = "def rewrite(module):\n    print('looking')\n    return module.with_changes(body=[])\n"
    write_patch(tmp_path / "talk", [edit], {"talk.py": script})
    result = jaxbuild("repack", wheel, "--patches", tmp_path / "talk", "--json")
    assert result.json["wheels"][0]["patches"] == ["talk"]
    assert "looking" in result.err


def test_an_added_binary_file_is_not_taken_for_utf_16(jaxbuild, wheel, tmp_path):
    table = bytes([1, 0, 2, 0, 3, 0, 200, 0])
    edit = {"kind": "add", "target": "demo", "files": {"demo/table.bin": "table.bin"}}
    write_patch(tmp_path / "table", [edit], {"table.bin": table})
    jaxbuild("repack", wheel, "--patches", tmp_path / "table")
    assert members_of(written()[0])["demo/table.bin"] == table


@pytest.mark.parametrize("diff", [".", "..", "C:fix.diff"])
def test_what_cannot_be_a_diffs_file_is_refused(jaxbuild, wheel, diff):
    assert jaxbuild("repack", wheel, "--patch", diff).code == 2


def test_a_wheel_named_in_two_ways_is_written_once(jaxbuild, wheel, tmp_path):
    diff = write(tmp_path / "fix.diff", DIFF)
    result = jaxbuild("repack", wheel, wheel.relative_to(tmp_path), "--patch", diff, "--json")
    assert len(result.json["wheels"]) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("demo-1.0/demo/__init__.py.orig", "demo-1.0/demo/__init__.py"),
        ("demo-1.0.orig/demo/__init__.py", "demo-1.0/demo/__init__.py"),
        ("a/src/demo/__init__.py", "b/src/demo/__init__.py"),
    ],
)
def test_a_diff_may_come_from_an_sdist_or_a_checkout(jaxbuild, wheel, tmp_path, old, new):
    top = new.removesuffix("demo/__init__.py")
    text = DIFF.replace("a/demo/__init__.py", old).replace("b/demo/__init__.py", new)
    text += f"--- /dev/null\n+++ {top}demo/more.py\n@@ -0,0 +1 @@\n+x = 1\n"
    text += f"--- {top}tests/a_test.py\n+++ {top}tests/a_test.py\n@@ -1 +1 @@\n-a\n+b\n"
    result = jaxbuild("repack", wheel, "--patch", write(tmp_path / "fix.patch", f"A note.\n{text}"))
    assert "tests/a_test.py of fix.patch was left out" in result.out, result.err
    members = members_of(written()[0])
    assert b"return 42" in members["demo/__init__.py"]
    assert b"x = 1" in members["demo/more.py"]


@pytest.mark.parametrize(
    ("diff", "reason"),
    [
        (DIFF + DIFF.replace("demo/__init__.py", "engine/kernel.cc"), "which is compiled"),
        (DIFF.replace("def answer", "def reply"), "needs fuzz"),
        (DIFF + "--- a/other/x.py\n+++ b/other/x.py\n@@ -1 +1 @@\n-a\n+b\n", "other/x.py"),
    ],
)
def test_a_diff_that_cannot_be_applied_is_refused_for_its_own_reason(
    jaxbuild, wheel, tmp_path, diff, reason
):
    result = jaxbuild("repack", wheel, "--patch", write(tmp_path / "fix.diff", diff))
    assert (result.code, reason in result.err, written()) == (2, True, []), result.err


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_the_next_run_removes_what_a_killed_one_left(jaxbuild, wheel, tmp_path):
    arguments = ("repack", wheel, "--patch", write(tmp_path / "fix.diff", DIFF))
    script = """import os, pathlib, jaxbuild.cli.main
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)
jaxbuild.cli.main.main()"""
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -9
    assert [path.suffix for path in written()] == [".tmp"]
    running = write(Path("dist", f".jaxbuild-{os.getppid()}-0.tmp"), "")
    assert jaxbuild(*arguments).code == 0
    assert [path for path in written() if path.suffix != ".whl"] == [running]
