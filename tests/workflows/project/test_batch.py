import sys
from pathlib import Path

import pytest

from tests.helpers.demo import DIFF, PLATFORM, write
from tests.workflows.project.conftest import ONE

pytestmark = pytest.mark.slow

ABI = f"cp3{sys.version_info.minor}"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux")


def test_a_set_that_fails_does_not_stop_the_others(team):
    team.release("2.0")
    team.write(ONE + 'jax = ["1.0", "1.5", "2.0"]')
    result = team.jaxbuild("build")
    rows = [line.split() for line in result.out.splitlines()[-3:]]
    assert (result.code, [row[-3] for row in rows]) == (2, ["passed", "failed", "passed"])
    assert "1.5" in result.out.partition("\n")[0]
    assert len(list(Path("dist").glob("*/report.json"))) == 2
    assert not Path("jaxbuild.lock").exists()
    assert team.statuses() == ["up-to-date", "failed", "up-to-date"]
    assert "audit-record" not in result.out
    assert team.jaxbuild("build", "--verbose").out.count("audit-record") == 2
    assert team.statuses("--set", f"{PLATFORM}-2.0-{ABI}") == ["up-to-date"]


@pytest.mark.parametrize("locked", [False, True])
def test_a_set_is_built_again_when_anything_about_it_changes(team, locked):
    if locked:
        team.lock()
    folder = Path(team.build()[0]["folder"])
    for change in (
        lambda: next(folder.glob("demo*.whl")).write_bytes(b"damaged"),
        lambda: (folder / "pylock.toml").unlink(),
        lambda: team.demo.patch(diff=DIFF.replace("42", "43")),
        lambda: team.demo.recipe("[checks]\ntimeout = 7"),
    ):
        assert team.statuses() == ["up-to-date"]
        change()
        assert team.statuses() == ["passed"]
    assert team.statuses("--require", "hardware") == ["failed"]


@on_linux
def test_a_set_that_has_failed_since_is_not_up_to_date(team, tmp_path):
    team.write(ONE, top="")
    flag = tmp_path / "fail"
    write(team.demo.recipes / "probe.py", f"import os; assert not os.path.exists({str(flag)!r})")
    team.demo.recipe('[checks.probes.own]\nscript = "probe.py"')
    folder = team.build()[0]["folder"]
    flag.touch()
    assert (
        team.jaxbuild(
            "wheel",
            "--platform",
            PLATFORM,
            "--recipes",
            "my recipes",
            "--patches",
            "my patchés",
            "--out",
            "elsewhere",
        ).code
        == 1
    )
    assert team.statuses() == ["failed"]
    flag.unlink()
    assert (team.statuses(), Path(folder, "failed-report.json").exists()) == (["passed"], False)


def test_two_sets_cannot_share_a_folder_unless_they_are_the_same(team):
    team.write(f'{ONE}{ONE}jax = "1.0"\n{ONE}jax = "latest"\nskip-patch = "answer"')
    first, same, other = team.build()
    assert (first["status"], same["status"]) == ("passed", "up-to-date")
    assert "also written to" in other["error"]["message"]


def test_a_project_elsewhere_writes_beside_its_file_or_to_out(team, tmp_path, monkeypatch):
    team.write(f'{ONE}{ONE}skip-patch = "answer"\nout = "plain é"')
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    folders = [s["folder"] for s in team.build("--project", "../jaxbuild.toml")]
    assert list(map(Path, folders)) == [Path(f"../dist/{PLATFORM}-1.0-{ABI}"), Path("../plain é")]
    team.build("--project", "../jaxbuild.toml", "--out", "here")
    assert {path.name for path in Path("here").iterdir()} == {f"{PLATFORM}-1.0-{ABI}", "plain"}


def test_an_unknown_set_and_a_missing_lock_are_refused(team):
    assert f"Did you mean '{PLATFORM}-1.0-{ABI}'" in team.jaxbuild("build", "--set", PLATFORM).err
    assert "Run `jaxbuild lock`" in team.jaxbuild("build", "--locked").err


def test_the_matrix_has_the_locked_sets_and_asks_no_index(team):
    arguments = ("matrix", "--project", "jaxbuild.toml", "--runner", f"{PLATFORM}=own")
    unlocked = team.jaxbuild(*arguments).json
    team.lock()
    team.release("2.0")
    team.demo.server.requests.clear()
    assert (team.jaxbuild(*arguments).json, team.demo.server.requests) == (unlocked, [])
    assert [job["name"] for job in unlocked["include"]] == [f"{PLATFORM}-1.0-{ABI}"]
    assert team.jaxbuild(*arguments, "--jax", "1.0").code == 2
    team.demo.patch(diff=DIFF.replace("42", "43"))
    assert "the patch answer has changed" in team.jaxbuild(*arguments).err


def test_the_matrix_of_a_project_may_trust_files_on_first_use(team):
    team.demo.server.hashes = False
    arguments = ("matrix", "--project", "jaxbuild.toml", "--runner", f"{PLATFORM}=own")
    assert [team.jaxbuild(*arguments, *more).code for more in ([], ["--allow-unhashed"])] == [4, 0]


def test_a_set_is_tested_again_after_an_edit_to_anything_that_its_own_scripts_can_read(team):
    write(team.demo.recipes / "probe.py", "import helper_module\n")
    team.demo.recipe('[checks.probes.own]\nscript = "probe.py"')
    patch = team.demo.patches / "answer"
    write(patch / "show.py", "")
    reproducer = '\n[reproducer]\nscript = "show.py"\nsignature = "FAULT"\n'
    write(patch / "patch.toml", (patch / "patch.toml").read_text() + reproducer)
    team.lock()
    team.build("--locked")
    for path in (
        team.demo.recipes / "helper_module.py",
        team.demo.recipes / "cases/one.txt",
        patch / "expected.txt",
    ):
        write(path, "changed = True\n")
        assert team.statuses("--locked") == ["passed"], path
    write(team.demo.recipes / "__pycache__/helper_module.pyc", "")
    assert team.statuses("--locked") == ["up-to-date"]


def test_what_a_build_writes_beside_a_probe_does_not_outdate_the_set(team):
    write(Path("probe.py"), "")
    team.demo.recipe('[checks.probes.own]\nscript = "../probe.py"')
    assert team.statuses() + team.statuses() == ["passed", "up-to-date"]


def test_folders_with_like_names_are_different_sets(team):
    outs = ("prod/wheels", "test/wheels", "本番", "試験")
    team.write("".join(f'{ONE}revision = {n}\nout = "{out}"\n' for n, out in enumerate(outs, 5)))
    assert len(team.lock()["sets"]) == len(outs)
    sets = team.build("--locked")
    assert [(s["status"], Path(s["folder"])) for s in sets] == [("passed", Path(o)) for o in outs]
    assert len({found["name"] for found in sets}) == len(outs)
    assert team.statuses("--locked", "--set", "test-wheels") == ["up-to-date"]
