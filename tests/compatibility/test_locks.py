"""A lock outlives an upgrade of jaxbuild, and still notices what its user changes."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import jaxbuild as package
from jaxbuild.formats import migrations
from jaxbuild.formats.catalog.authorship import Authorship
from jaxbuild.formats.catalog.documents import PATCHES, RECIPES
from jaxbuild.formats.project_file import Project
from jaxbuild.making.registry import make_wheels
from jaxbuild.making.repack import plan_change
from jaxbuild.making.replay import located
from jaxbuild.support.files import sha256_of
from jaxbuild.support.progress import Progress
from jaxbuild.tools.wheels.provenance import labelled
from jaxbuild.workflows.project.locker import Locker
from tests.helpers.commands import Result
from tests.helpers.demo import write

STORED = Path(__file__).with_name("ee35a41")
LOCK, RECIPE = Path("jaxbuild.lock"), Path("recipes/gadget.toml")
SET = Path("dist/linux-gadget-1.0-cp311")
SHIPPED = ("cpu-0.10.2", "repack", "sdist", "conda", "source")
COLOUR = (
    '--- a/gadget/colour.py\n+++ b/gadget/colour.py\n@@ -1 +1 @@\n-colour = "red"\n+colour = 1\n'
)
REQUIRES = '[[requires]]\npatch = "{}"\ntarget = "gadget"\nversions = "*"\n'

runs_the_set = pytest.mark.skipif(
    sys.platform != "linux" or sys.version_info[:2] != (3, 11),
    reason="the stored set is for Linux and Python 3.11",
)


@pytest.fixture
def project(_isolated, tmp_path, monkeypatch):
    shutil.copytree(STORED / "project", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")


class Upgraded:
    """A copy of jaxbuild, changed as a later release might be."""

    def __init__(self, root):
        self.root = root
        shutil.copytree(Path(package.__file__).parent, root / "builder/jaxbuild")
        shutil.copytree(RECIPES, root / "recipes")
        shutil.copytree(PATCHES, root / "patches")

    def change_all_but_the_edits(self):
        for model in ("recipes.WheelRule(Model)", "checks.Checks(Model)", "patches._Edit(Model)"):
            module, _, name = model.partition(".")
            path = self.root / f"builder/jaxbuild/formats/catalog/{module}.py"
            edit(path, f"class {name}:\n", f"class {name}:\n    later: int = 7\n")
        edit(self.root / "builder/jaxbuild/__init__.py", package.VERSION, "99.0")
        write(self.root / "recipes/data/revision.toml", "schema = 1\nrevision = 50\n")
        for script in [*self.root.glob("recipes/probes/*.py"), *self.root.glob("patches/*/repro*")]:
            append(script, "# A comment.\n")

    def ship(self, name, diff, target="gadget", more=""):
        write_patch(self.root / "patches" / name, diff, target, more)

    def __call__(self, *arguments):
        env = os.environ | {"PYTHONPATH": str(self.root / "builder")}
        command = [sys.executable, "-m", "jaxbuild", *arguments]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def upgraded(tmp_path_factory):
    return Upgraded(tmp_path_factory.mktemp("upgraded"))


def write_patch(folder, diff, target="gadget", more=""):
    write(folder / "fix.diff", diff)
    table = f'[[edits]]\nkind = "diff"\ntarget = "{target}"\nversions = "*"\nfile = "fix.diff"\n'
    write(
        folder / "patch.toml", f'schema = 1\nsummary = "The {folder.name} is wrong"\n{table}{more}'
    )


def adding(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+1\n"


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def hashes_in(folder):
    return {path.name: sha256_of(path) for path in folder.glob("*.whl")}


def only_set(result):
    assert result.code == 0, result.out + result.err
    (found,) = result.json["sets"]
    return found


def names(records):
    return [record["name"] for record in records]


def locked():
    return tomllib.loads(LOCK.read_text())["sets"][0]


def locker_of(path=Path("jaxbuild.toml")):
    locker = Locker(Project.read(path, {}), Progress())
    return locker, locker.project.sets[0]


def differences():
    locker, wanted = locker_of()
    return locker.differences(wanted)


@runs_the_set
@pytest.mark.slow
def test_the_old_lock_gives_the_same_bytes_before_and_after_its_migration(project, jaxbuild):
    text, before = LOCK.read_text(), locked()
    built = only_set(jaxbuild("build", "--locked", "--json"))
    assert (built["status"], built["missing_fixes"]) == ("passed", [])
    assert hashes_in(SET) == hashes_in(STORED / "set")
    assert only_set(jaxbuild("build", "--json"))["status"] == "up-to-date"
    assert LOCK.read_text() == text

    assert only_set(jaxbuild("lock", "--json"))["changes"] == []
    assert tomllib.loads(LOCK.read_text())["schema"] == 2
    assert locked() | {"conditions": None} == before | {"conditions": None}
    assert only_set(jaxbuild("build", "--locked", "--json"))["status"] == "up-to-date"


@runs_the_set
@pytest.mark.slow
def test_newer_patches_are_named_and_taken_only_when_asked_for(project, upgraded):
    upgraded.change_all_but_the_edits()
    upgraded.ship("colour", COLOUR)
    upgraded.ship("shade", adding("gadget/shade.py"), more=REQUIRES.format("colour"))
    before = locked()
    built = only_set(upgraded("build", "--locked", "--json"))
    assert hashes_in(SET) == hashes_in(STORED / "set")
    assert names(built["missing_fixes"]) == ["colour", "shade"]
    assert names(built["report"]["skipped_patches"]) == ["colour", "shade"]
    command = built["missing_fixes"][0]["command"]
    assert command in built["report"]["notes"][-1]

    again = upgraded("build").out
    assert [words in again for words in ("up-to-date", "The colour is wrong", command)] == [
        True
    ] * 3

    edit("jaxbuild.toml", 'with = "addon"', "")
    assert names(only_set(upgraded("lock", "--json"))["missing_fixes"]) == ["colour", "shade"]
    assert (locked()["plan"], locked()["outputs"]) == (before["plan"], before["outputs"])

    assert only_set(upgraded(*command.split()[1:], "--json"))["missing_fixes"] == []
    assert names(locked()["plan"]["wheels"][0]["patches"]) == ["colour", "shade", "answer"]
    assert locked()["revision"] == 50


@pytest.mark.slow
def test_a_newer_patch_is_taken_if_the_users_own_requires_it(project, upgraded):
    upgraded.ship("colour", COLOUR)
    upgraded.ship("shade", adding("gadget/shade.py"), more=REQUIRES.format("colour"))
    upgraded.ship("size", adding("gadget/size.py"))
    write_patch(Path("patches/own"), adding("gadget/own.py"), more=REQUIRES.format("shade"))
    assert names(only_set(upgraded("lock", "--json"))["missing_fixes"]) == ["size"]


@runs_the_set
@pytest.mark.slow
def test_an_edit_to_a_built_in_probe_tests_the_set_again(project, upgraded):
    assert only_set(upgraded("build", "--locked", "--json"))["status"] == "passed"
    for name in ("probes/kernels.py", "data/variables.toml", "data/numerics.toml"):
        append(upgraded.root / "recipes" / name, "# A comment.\n")
        assert only_set(upgraded("build", "--locked", "--json"))["status"] == "passed"


@pytest.mark.slow
def test_a_new_lock_outlives_a_change_to_the_parts_that_its_recipe_includes(project, upgraded):
    part = write(upgraded.root / "recipes/parts/gadget.toml", "schema = 1\n[checks]\ntimeout = 5\n")
    edit(RECIPE, "schema = 1", 'schema = 1\ninclude = ["parts/gadget"]')
    LOCK.unlink()
    assert upgraded("lock").code == 0
    upgraded.change_all_but_the_edits()
    write(part, 'schema = 1\n[wheels.gadget]\nversions = "<1"\n[checks]\ntimeout = 6\n')
    result = upgraded("matrix", "--project", "jaxbuild.toml", "--runner", "linux-gadget=own")
    assert result.code == 0, result.err


@pytest.mark.slow
def test_the_locks_of_built_in_recipes_hold_after_an_upgrade(upgraded, tmp_path):
    upgraded.change_all_but_the_edits()
    upgraded.ship("python", adding("jax/later.py"), "jax")
    upgraded.ship("compiled", adding("xla/later.cc"), "source:xla")
    recipe = upgraded.root / "recipes/linux-cpu.toml"
    recipe.write_text(re.sub("releases = .*", 'releases = ">=0.4.20"', recipe.read_text(), count=1))
    tables, entries = "", ""
    for name in SHIPPED:
        tables += (
            (STORED / "shipped" / name / "jaxbuild.toml").read_text().replace("schema = 1", "")
        )
        head, start, entry = (STORED / "shipped" / name / LOCK).read_text().partition("[[sets]]")
        entries += start + entry
    write(tmp_path / LOCK, head + entries)
    path = write(tmp_path / "jaxbuild.toml", f"schema = 1\n{tables}")
    result = upgraded("matrix", "--project", str(path), "--runner", "win-cuda12=own")
    assert result.code == 0, result.err
    assert len(result.json["include"]) == len(SHIPPED)


@pytest.mark.parametrize("name", SHIPPED)
def test_the_same_inputs_still_give_the_locked_names(name):
    locker, wanted = locker_of(STORED / "shipped" / name / "jaxbuild.toml")
    entry = locker.valid_entry(wanted)
    for wheel in locker.plan_of(entry, wanted.options).wheels:
        first, *tools = wheel.inputs
        if wheel.route in ("repack", "sdist"):
            again = plan_change(first, wheel.patches, (), entry.revision, tuple(tools))
            assert again.file == wheel.file
        if wheel.route == "conda":
            inputs = [[file.file, file.sha256] for file in wheel.inputs]
            parts = {"inputs": inputs, "steps": wheel.steps.ingredients, "patches": [], "peers": []}
            assert labelled(wheel.version, entry.revision, parts) == wheel.version


@pytest.mark.registry
@pytest.mark.parametrize(
    "name", [SHIPPED[0], *(pytest.param(name, marks=pytest.mark.optin) for name in SHIPPED[1:])]
)
def test_the_locks_of_built_in_recipes_give_the_same_bytes(name, context):
    locker, wanted = locker_of(STORED / "shipped" / name / "jaxbuild.toml")
    entry = locker.valid_entry(wanted)
    plan = locker.plan_of(entry, wanted.options)
    wheels = tuple(with_conda_urls(wheel) for wheel in plan.wheels if wheel.route != "source")
    made = make_wheels(located(replace(plan, wheels=wheels), context.fetcher, None), context)
    assert {wheel.path.name: wheel.sha256 for wheel in made} == entry.outputs


def with_conda_urls(wheel):
    """They were removed from the stored lock."""
    if wheel.route != "conda":
        return wheel
    import rattler

    base = rattler.Channel("conda-forge").base_url
    inputs = []
    for file in wheel.inputs:
        subdir = "noarch" if file.file.startswith("ca-certificates") else "linux-64"
        inputs.append(replace(file, urls=(f"{base}{subdir}/{file.file}",)))
    return replace(wheel, inputs=tuple(inputs))


@pytest.mark.parametrize("migrate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_change_of_the_users_own_is_a_difference(project, jaxbuild, migrate):
    if migrate:
        assert jaxbuild("lock").code == 0
    edit(RECIPE, "A made-up project", "Another summary")
    append(RECIPE, "# A comment.\n")
    assert differences() == []
    for path, old, new, name in (
        (RECIPE, 'follows = "gadget"', 'versions = ">=2"', "the recipe "),
        (RECIPE, "schema = 1", 'schema = 1\nextra = "fast"', "the recipe "),
        (RECIPE, '"solve", ', "", "the recipe's checks"),
        ("recipes/probe_gadget.py", "42", "43", "the recipe's checks"),
        ("patches/answer/fix.diff", "42", "43", "the patch answer"),
        ("patches/answer/reproduce.py", "42", "43", "the reproducer of answer"),
        ("checks/model.py", "==", ">=", "the check model.py"),
        ("jaxbuild.toml", '"addon"', '"addon<2"', "the option with"),
    ):
        text = Path(path).read_text()
        edit(path, old, new)
        (found,) = differences()
        assert found.startswith(name)
        Path(path).write_text(text)


@pytest.mark.slow
def test_an_edit_to_a_part_of_the_users_own_is_a_difference(project, jaxbuild):
    write(Path("recipes/parts/outer.toml"), 'schema = 1\ninclude = ["parts/inner"]')
    write(Path("recipes/parts/inner.toml"), 'schema = 1\ncore = ["gadget"]')
    edit(RECIPE, "schema = 1", 'schema = 1\ninclude = ["parts/outer"]')
    edit("jaxbuild.toml", 'with = "addon"', "")
    assert (jaxbuild("lock").code, differences()) == (0, [])
    write(Path("recipes/parts/outer.toml"), "schema = 1")
    assert differences() == ["the recipe has changed"]


@pytest.mark.parametrize(
    ("own", "holds"),
    [
        ('[wheels.jaxlib]\nversions = "<0.4.38"', False),
        ('[wheels.jaxlib]\nroute = "repack"', False),
        ('pythons = ["3.12"]', False),
        ('patches = ["glibc217-bounds"]\n[wheels.more]', False),
        ('[wheels.jaxlib]\nversions = "<0.5"', True),
    ],
)
def test_an_old_lock_judges_a_recipe_with_built_in_parts_by_its_plan(jaxbuild, own, holds):
    shutil.copytree(STORED / "shipped/repack", ".", dirs_exist_ok=True)
    edit("jaxbuild.toml", "schema = 1", 'schema = 1\nrecipes = "recipes"')
    write(Path("recipes/own.toml"), f'schema = 1\ninclude = ["linux-cpu"]\n{own}')
    result = jaxbuild("matrix", "--project", "jaxbuild.toml")
    assert result.code == (0 if holds else 2)
    assert ("cannot tell which" if holds else "the recipe has changed") in result.err


def test_an_old_lock_notices_that_the_users_recipe_has_given_way_to_a_built_in_one():
    locker, wanted = locker_of(STORED / "shipped/repack/jaxbuild.toml")
    entry, catalog = locker.valid_entry(wanted), locker.catalog(wanted.options)
    built_in = Authorship.of(catalog.recipe_for(entry.plan.platform, entry.plan.release), catalog)
    users = locker_of(STORED / "project/jaxbuild.toml")[0].old.sets[0].schema_1
    assert migrations.compare_old_digests(users, entry.plan, built_in).changes == [
        "the recipe was removed"
    ]


def test_an_old_lock_finds_a_set_by_the_last_part_of_its_folder(project, jaxbuild):
    append("jaxbuild.toml", 'out = "prod/wheels"\n')
    edit(LOCK, 'Python 3.11"', 'Python 3.11, in wheels"')
    assert differences() == []
    assert only_set(jaxbuild("lock", "--json"))["changes"] == []
    assert locked()["asked"].endswith("in prod/wheels")


def test_an_old_lock_is_in_doubt_about_a_probe_among_built_in_checks(project):
    locker, wanted = locker_of()
    entry, catalog = locker.valid_entry(wanted), locker.catalog(wanted.options)
    own = Authorship.of(catalog.recipe_for(entry.plan.platform, entry.plan.release), catalog)
    mixed = replace(own, origins={**own.origins, ("checks", "timeout"): RECIPES / "part.toml"})
    assert migrations.compare_old_digests(entry.schema_1, entry.plan, mixed).is_certain
    edit("recipes/probe_gadget.py", "42", "43")
    assert not migrations.compare_old_digests(entry.schema_1, entry.plan, mixed).is_certain


def test_a_lock_of_a_later_format_is_refused_and_kept(project, jaxbuild):
    edit(LOCK, "schema = 1", "schema = 3")
    result = jaxbuild("lock")
    assert (result.code, "Upgrade jaxbuild" in result.err) == (2, True)
    assert "schema = 3" in LOCK.read_text()


def test_a_dependency_may_be_an_sdist(project):
    edit(LOCK, "addon-1.0-py3-none-any.whl", "addon-1.0.tar.gz")
    files = locker_of()[0].old.sets[0].dependency_files
    assert [(file.project, file.is_wheel) for file in files] == [("addon", False), ("cog", True)]
