import codecs
import textwrap
import tomllib

import jsonschema
import pytest
from packaging.version import Version

from jaxbuild.formats.catalog import loading
from jaxbuild.formats.catalog.documents import PATCHES, RECIPES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.platforms import Platform
from jaxbuild.formats.catalog.selection import RecipeEntry
from tests.helpers.demo import RECIPE, write

SAVED_AS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
}


def refusal(demo):
    result = demo.plan()
    assert result.code == 2
    assert demo.server.requests == []
    return result.err


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them_give_the_same_wheel(demo, save):
    demo.release("1.0")
    demo.patch()
    clean = demo.build("--json").json["wheels"]
    for path in [*demo.recipes.iterdir(), *(demo.patches / "answer").iterdir()]:
        path.write_bytes(save(path.read_text()))
    assert demo.build("--json").json["wheels"] == clean


def test_every_problem_is_reported_with_its_file_key_and_nearest_name(demo):
    path = demo.recipe('folows = "demo"', top='sumary = "x"\npythons = [3.12]')
    message = refusal(demo)
    assert str(path) in message
    assert "wheels.engine.folows: unknown key. Did you mean 'follows'?" in message
    assert "sumary: unknown key. Did you mean 'summary'?" in message
    assert "pythons[0]: 3.12 must be in quotes" in message


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("schema = 1", "", "Begin it with: schema = 1"),
        ("schema = 1", "schema = 2", "Upgrade jaxbuild"),
        ('">=1"', '"1.0 onwards"', "releases: '1.0 onwards' is not a range"),
        ('">=1"', ">=1", "line 5"),
        ('follows = "demo"', 'follows = "dmo"', "Did you mean 'demo'?"),
        ("schema = 1", 'schema = 1\ninclude = ["parts/jx"]', "Did you mean 'parts/jax'?"),
        ("schema = 1", 'schema = 1\ninclude = ["demo"]', "includes itself"),
        ("schema = 1", 'schema = 1\npatches = ["int64-arrange"]', "Did you mean 'int64-arange'?"),
    ],
)
def test_a_wrong_recipe_is_refused_before_any_download(demo, old, new, expected):
    write(demo.recipes / "demo.toml", textwrap.dedent(RECIPE).replace(old, new))
    assert expected in refusal(demo)


def test_a_mistyped_diff_name_is_refused_with_the_near_match(demo):
    demo.patch()
    (demo.patches / "answer/fix.diff").rename(demo.patches / "answer/fix..diff")
    assert "Did you mean 'fix..diff'?" in refusal(demo)


def test_a_patch_for_a_mistyped_platform_is_not_silently_left_out(demo):
    demo.patch()
    spec = demo.patches / "answer/patch.toml"
    write(spec, 'platforms = ["linux-dmeo"]\n' + spec.read_text())
    assert "Did you mean 'linux-demo'?" in refusal(demo)


def test_a_loose_diff_among_the_patches_is_not_silently_left_out(demo):
    write(demo.patches / "fix.patch", "")
    assert "is only a diff" in refusal(demo)


def test_a_users_recipe_builds_on_ours_and_wins_for_its_releases(tmp_path):
    write(tmp_path / "linux-cpu.toml", 'schema = 1\ninclude = ["linux-cpu"]\nreleases = "==0.7.2"')
    catalog, platform = load_catalog([tmp_path]), Platform.parse("linux-cpu")
    mine = catalog.recipe_for(platform, Version("0.7.2"))
    assert (str(mine.releases), list(mine.wheels)) == ("==0.7.2", ["jax", "jaxlib"])
    assert str(catalog.recipe_for(platform, Version("0.7.1")).releases) != "==0.7.2"


RECIPES_AND_PARTS = sorted(
    file for file in RECIPES.rglob("*.toml") if file.parent.name not in ("bugs", "data", "probes")
)


@pytest.mark.parametrize(
    ("kind", "files"),
    [("recipe", RECIPES_AND_PARTS), ("patch", sorted(PATCHES.rglob("patch.toml")))],
)
def test_the_json_schema_accepts_our_files_and_refuses_a_typo(jaxbuild, kind, files):
    validator = jsonschema.Draft202012Validator(jaxbuild("schema", kind).json)
    for file in files:
        errors = validator.iter_errors(tomllib.loads(file.read_text(encoding="utf-8")))
        assert not [error.message for error in errors], file
    assert not validator.is_valid(tomllib.loads(files[0].read_text()) | {"sumary": ""})


def test_each_shipped_patch_is_for_some_platform():
    catalog = load_catalog()
    used = {patch.name for recipe in catalog.recipes for patch in catalog.patches_for(recipe)}
    assert used == set(catalog.patches)


def test_a_recipe_built_on_ours_does_not_inherit_its_proof(tmp_path):
    write(tmp_path / "mine.toml", 'schema = 1\ninclude = ["linux-cpu"]')
    mine, ours, *_ = load_catalog([tmp_path]).recipes_for(Platform.parse("linux-cpu"))
    assert (mine.proof.level, mine.proof.note, ours.proof.level) == ("experimental", "", "tested")


@pytest.mark.parametrize("versions", ["==1.0.dev3", "==1.0+cuda12", "!=1.0rc1"])
def test_a_range_that_names_one_nightly_or_label_is_refused(demo, versions):
    demo.patch(versions=versions)
    assert "counts as its release" in refusal(demo)


def test_a_malformed_upstream_link_is_refused(demo):
    demo.patch()
    spec = demo.patches / "answer/patch.toml"
    write(spec, 'upstream = "https://[x"\n' + spec.read_text())
    assert "upstream: This is not a valid URL" in refusal(demo)


@pytest.mark.parametrize(
    "table",
    [
        "[promises.gpu_code.mine]\nnames = 'gfx(.*)'\nruns_on = '('",
        "[promises.gpu_code.mine]\nnames = 'gfx.*'\nruns_on = '\\1'",
        "[promises.gpu_names.mine]\nexamples = 'a'\nspellings = { '(a)' = '\\2' }",
    ],
)
def test_a_template_that_does_not_fit_its_pattern_is_refused(demo, table):
    demo.recipe(table)
    assert "cannot be used with" in refusal(demo)


def test_every_shipped_recipe_is_valid_and_is_listed_under_its_own_platform():
    entries = load_catalog().entries
    assert len(entries) == len(list(RECIPES.glob("*.toml")))
    assert [entry.recipe.platform for entry in entries] == [entry.platform for entry in entries]


def test_each_shipped_patch_edits_a_wheel_of_some_recipe_or_a_source_tree():
    catalog = load_catalog()
    wheels = {name for recipe in catalog.recipes for name in recipe.wheels}
    targets = {edit.target for patch in catalog.patches.values() for edit in patch.spec.edits}
    assert {target for target in targets if not target.startswith("source:")} <= wheels


def test_a_build_reads_no_shipped_recipe_of_another_platform(demo, monkeypatch):
    def unread():
        pytest.fail("It was read.")

    shipped = [RecipeEntry(entry.platform, unread) for entry in load_catalog().entries]
    monkeypatch.setattr(loading, "_built_in_recipes", lambda: shipped)
    demo.release("1.0")
    demo.patch()
    assert demo.build().code == 0
