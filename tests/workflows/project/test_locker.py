import shutil
import sys
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.lock_file import Lock, LockedSet
from jaxbuild.formats.plan import describe
from jaxbuild.formats.project_file import Project
from jaxbuild.making.replay import read_plan, save_plan
from jaxbuild.support.progress import Progress
from jaxbuild.workflows.project.locker import Locker
from tests.helpers.commands import current_cache
from tests.helpers.demo import DIFF, PLATFORM, write
from tests.helpers.miniature import Miniature
from tests.helpers.servers import Server
from tests.helpers.wheels import make_wheel
from tests.workflows.project.conftest import ONE, wheels_in

pytestmark = pytest.mark.slow

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the demo's platform is Linux")


def pinned(entry):
    files = [i["file"] for wheel in entry["plan"]["wheels"] for i in wheel["inputs"]]
    return ["-".join(file.split("-")[:2]) for file in (*files, *entry["dependencies"])]


def message_of(team):
    (result,) = team.build("--locked")
    assert not wheels_in("dist")
    return result["error"]["message"]


@on_linux
def test_a_lock_gives_the_same_bytes_and_tests_elsewhere_and_later(team, tmp_path, monkeypatch):
    team.write(ONE, top="")
    write(team.demo.recipes / "probe.py", "import demo, helper\nassert demo.answer() == 42\n")
    team.demo.recipe('[checks.probes.own]\nscript = "probe.py"')
    team.lock()
    assert team.statuses("--locked") == ["passed"]
    before = wheels_in("dist")

    team.release("2.0")
    clone = tmp_path / "a clone"
    for name in ("my recipes", "my patchés"):
        shutil.copytree(name, clone / name)
    for name in ("jaxbuild.toml", "jaxbuild.lock"):
        shutil.copy(name, clone)
    for path in filter(Path.is_file, clone.rglob("*")):  # As git checks it out on Windows.
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.chdir(clone)
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "empty"))
    (tmp_path / "mirror").mkdir()
    with Server(tmp_path / "mirror") as mirror:
        shutil.copytree(team.demo.server.files, mirror.files, dirs_exist_ok=True)
        (result,) = team.build("--locked", "--index-url", mirror.index)
    (helper,) = result["report"]["dependencies"]
    assert (result["status"], wheels_in("dist")) == ("passed", before)
    assert (helper["version"], helper["tested"]) == ("1.0", True)
    assert mirror.url in Path(result["folder"], "pylock.toml").read_text()
    assert team.statuses("--locked", "--offline") == ["up-to-date"]


def test_a_lock_holds_no_url_credentials_or_local_path(team, tmp_path):
    team.demo.engine("1.0", folder=tmp_path / "wheels")
    team.write(ONE, top='find-links = "wheels"\n')
    team.lock("--index-url", team.demo.server.index.replace("//", "//me:hunter2@"))
    text = Path("jaxbuild.lock").read_text()
    assert not [word for word in ("hunter2", "127.0.0.1", "://", tmp_path.name) if word in text]


def test_pins_are_kept_until_an_upgrade_is_asked_for(team):
    first = team.lock()
    team.release("2.0")
    assert team.lock() == first
    team.demo.patch(diff=DIFF.replace("42", "43"))
    assert pinned(team.lock()["sets"][0]) == ["demo-1.0", "engine-1.0", "helper-1.0"]
    assert pinned(team.lock("--upgrade-package", "Helper")["sets"][0])[::2] == [
        "demo-1.0",
        "helper-2.0",
    ]
    team.helper("3.0")
    assert pinned(team.lock("--upgrade-package", "demo")["sets"][0]) == [
        "demo-2.0",
        "engine-2.0",
        "helper-2.0",
    ]
    assert "helper-2.0-py3-none-any.whl -> helper-3.0" in team.jaxbuild("lock", "--upgrade").out
    assert "Did you mean 'helper'?" in team.jaxbuild("lock", "--upgrade-package", "helpr").err


def test_a_pin_is_kept_if_another_index_has_it_only_for_another_system(team, tmp_path, monkeypatch):
    team.helper("2.0")
    folder = tmp_path / "extra/helper"
    folder.mkdir(parents=True)
    other = make_wheel(folder, "helper", "2.0", {"helper.py": ""}, tag="py3-none-linux_s390x")
    write(folder / "index.html", f'<a href="{other.name}">{other.name}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", folder.parent.as_uri())
    assert pinned(team.lock()["sets"][0])[-1] == "helper-2.0"
    team.demo.patch(diff=DIFF.replace("42", "43"))
    assert pinned(team.lock()["sets"][0])[-1] == "helper-2.0"


def test_a_wheel_whose_range_is_open_keeps_its_pin_too(team):
    team.demo.publish("1.0", pin=">=2")
    team.demo.engine("2.0")
    team.lock()
    team.demo.engine("2.1")
    team.demo.patch(diff=DIFF.replace("42", "43"))
    assert pinned(team.lock()["sets"][0])[1] == "engine-2.0"
    assert pinned(team.lock("--upgrade-package", "engine")["sets"][0])[1] == "engine-2.1"


def test_the_revision_rises_only_for_a_set_whose_wheels_change(team):
    def revisions():
        return [entry["revision"] for entry in team.lock()["sets"]]

    team.release("2.0")
    both = ONE + 'jax = ["1.0", "2.0"]\n'
    team.write(both, top="revision = 5\n")
    team.demo.patch("more", "--- /dev/null\n+++ b/demo/x.py\n@@ -0,0 +1 @@\n+1\n", versions=">=2")
    assert revisions() == [5, 5]
    shutil.rmtree(team.demo.patches / "more")
    assert revisions() == [5, 6]
    team.demo.recipe("[checks]\ntimeout = 7")
    assert revisions() == [5, 6]
    team.write(ONE + 'jax = "1.0"\n', top="revision = 5\n")
    assert revisions() == [5]
    team.write(both, top="revision = 5\n")
    assert revisions() == [5, 7]
    assert [name for name in team.lock()["sets"][1]["outputs"] if "+jb.7." in name]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda team: team.demo.patch(diff=DIFF.replace("42", "43")), "patch answer has changed"),
        (lambda team: team.demo.patch("more"), "the patch more is new"),
        (lambda team: shutil.rmtree(team.demo.patches / "answer"), "patch answer was removed"),
        (lambda team: team.demo.recipe('versions = "<9"'), "the recipe has changed"),
        (lambda team: team.write(ONE, top=""), "the option no-smoke was removed"),
        (lambda team: team.write(ONE + 'jax = "1.0"'), "the lock does not have this set"),
    ],
)
def test_a_locked_build_says_what_has_changed_in_the_project(team, change, words):
    before = team.lock()
    change(team)
    assert words in message_of(team)
    assert Lock.read(Path("jaxbuild.lock")).revision == before["revision"]


def test_an_input_that_was_replaced_is_refused_even_by_a_new_lock(team, tmp_path, monkeypatch):
    team.lock()
    team.demo.publish("1.0", pin=">=1")
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "empty"))
    assert "demo-1.0-py3-none-any.whl has the sha256" in message_of(team)
    team.demo.patch(diff=DIFF.replace("42", "43"))
    assert team.jaxbuild("lock").code == 4
    team.lock("--upgrade")


@on_linux
def test_a_dependency_that_was_replaced_is_refused(team, tmp_path, monkeypatch):
    team.write(ONE, top="")
    team.lock()
    team.helper("1.0", "replaced = True\n")
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "empty"))
    message = message_of(team)
    assert "helper" in message and "sha256" in message


def test_a_wheel_that_comes_out_differently_is_refused_and_then_relocked(team):
    (entry,) = team.lock()["sets"]
    file, sha256 = next(iter(entry["outputs"].items()))
    path = Path("jaxbuild.lock")
    path.write_text(path.read_text().replace(sha256, "0" * 64))
    assert f"{file} has the sha256 {sha256}" in message_of(team)
    assert team.lock()["sets"][0]["revision"] == entry["revision"] + 1


def test_a_failed_lock_leaves_the_old_one_and_a_damaged_one_is_named(team):
    team.lock()
    path = Path("jaxbuild.lock")
    text = path.read_text()
    team.write(ONE + 'jax = ["1.0", "1.5"]')
    assert (f"{PLATFORM}, 1.5:" in team.jaxbuild("lock").err, path.read_text()) == (True, text)
    for damage in (f"<<<<<<< HEAD\n{text}", text.replace("helper-1.0", "helper")):
        path.write_text(damage)
        result = team.jaxbuild("build")
        assert (result.code, "merge conflict" in result.err) == (2, True)


@pytest.mark.registry
@pytest.mark.parametrize(("platform", "jax"), [("win-cuda12", "0.4.11"), ("win-cpu", "0.3.10")])
def test_a_compiled_set_survives_the_lock_file(tmp_path, platform, jax):
    path = write(
        tmp_path / "a.toml", f'schema = 1\n[[sets]]\nplatform = "{platform}"\njax = "{jax}"'
    )
    locker = Locker(project := Project.read(path, {}), Progress())
    plan = locker.plan_afresh(project.sets[0])
    empty = {"conditions": {}, "outputs": {}, "dependencies": {}}
    entry = LockedSet(asked="a", name="a", revision=1, plan=save_plan(plan), **empty)
    Lock(schema=2, jaxbuild="1", revision=1, sets=[entry]).write(project.lock_path)
    saved = Lock.read(project.lock_path).sets[0].plan
    again = read_plan(saved, load_catalog(), current_cache(), plan.source)
    assert [wheel.steps for wheel in again.wheels] == [wheel.steps for wheel in plan.wheels]
    assert describe(again).wheels[1].command == describe(plan).wheels[1].command


def test_a_lock_does_not_hold_for_an_option_that_needs_a_build_from_source(team):
    team.lock()
    team.write(ONE + 'bazel-option = "--copt=-O3"')
    assert "source, because --bazel-option" in message_of(team)


@on_linux
@pytest.mark.parametrize("option", ["--repo_env=HF_TOKEN=hunter2", "--remote_header=key=hunter2"])
def test_a_secret_among_a_recipes_options_reaches_no_lock_or_plan(team, tmp_path, option):
    mini = Miniature(tmp_path / "mini", team.demo.server.root, "E")
    arguments = mini.recipe(options=[option])
    text = 'schema = 1\nrecipes = "mini/recipes"\n[[sets]]\nplatform = "linux-mini-cpu"\n'
    write(Path("jaxbuild.toml"), text + 'source = "mini/jax"\n')
    locked, planned = team.jaxbuild("lock"), team.jaxbuild(*arguments, "--dry-run", "--json")
    assert (locked.code, planned.code, Path("jaxbuild.lock").exists()) == (2, 0, False)
    assert "hunter2" not in locked.out + locked.err + planned.out + planned.err


@on_linux
@pytest.mark.parametrize("change", ["the source of jax", "--bazel-option"])
def test_a_lock_does_not_hold_after_a_change_to_what_is_compiled(team, tmp_path, change):
    mini = Miniature(tmp_path / "mini", team.demo.server.root, "E")
    mini.recipe()
    top = 'schema = 1\nrecipes = "mini/recipes"\n[[sets]]\nplatform = "linux-mini-cpu"\n'
    project = write(Path("jaxbuild.toml"), top + 'source = "mini/jax"\n')
    team.lock()
    locker = Locker(Project.read(project, {}), Progress())
    assert locker.differences(locker.project.sets[0]) == []
    if change == "--bazel-option":
        write(project, project.read_text() + 'bazel-option = "--copt=-O3"')
    else:
        mini.write("jaxlib/new.cc", "")
    assert f"is out of date: {change} has changed" in message_of(team)


def test_two_runs_that_each_lock_one_set_keep_both_entries(team):
    team.release("2.0")
    team.write(ONE + 'jax = ["1.0", "2.0"]\n')
    team.lock()
    team.demo.patch(diff=DIFF.replace("42", "43"))
    project = Project.read(Path("jaxbuild.toml"), {})
    runs = [Locker(project, Progress()) for _ in project.sets]
    for run, wanted in zip(runs, project.sets, strict=True):
        run.lock(wanted)
    for run in runs:
        run.write()
    assert team.statuses("--locked") == ["passed", "passed"]


def test_what_a_killed_run_left_is_removed_even_if_the_lock_stays(team):
    team.lock()
    leftover = write(Path(".jaxbuild-4194303-000000000000.tmp"), "")
    team.lock()
    assert not leftover.exists()


def test_a_set_keeps_its_pins_when_its_folder_changes(team):
    team.write(f"{ONE}out = 'a/x'")
    (before,) = team.lock()["sets"]
    team.release("2.0")
    team.write(f"{ONE}out = 'other'")
    locker = Locker(Project.read(Path("jaxbuild.toml"), {}), Progress())
    assert locker.differences(locker.project.sets[0]) == []
    (after,) = team.lock()["sets"]
    assert after == before | {"asked": f"{PLATFORM}, in other", "name": "other"}


def test_a_set_takes_no_entry_of_another_set(team):
    def entries(*folders):
        team.write("".join(f"{ONE}out = '{folder}'\n" for folder in folders))
        sets = Project.read(Path("jaxbuild.toml"), {}).sets
        return [lock.entry(wanted, sets) for wanted in sets]

    team.write(f"{ONE}out = 'a/x'\n{ONE}out = 'a/y'")
    team.lock()
    lock = Lock.read(Path("jaxbuild.lock"))
    x, y = lock.sets
    assert entries("a/x", "a/y", "new") == [x, y, None]
    assert entries("new", "a/x") == [y, x]
    assert entries("b/y", "b/x") == [y, x]
    assert entries("one", "two", "three") == [x, y, None]
    assert entries("one", "b/x") == [y, x]


def test_an_absolute_folder_stays_out_of_the_lock(team, tmp_path):
    team.write(f"{ONE}out = '{tmp_path / 'wheels'}'")
    assert tmp_path.name not in str(team.lock())
