"""How a recipe is merged with its parts."""

import tomllib

import pytest
from packaging.version import Version

from jaxbuild.formats.catalog.documents import RECIPES
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.errors import BadInput
from tests.helpers.demo import write

CATALOG = load_catalog()
LINUX = CATALOG.platform("linux-cpu")
OURS = CATALOG.recipes_for(LINUX)[0]
TREE = (
    '[[source.trees]]\nversion = "{}"\ngit = "https://example.com/jax"\ncommit = "' + "a" * 40 + '"'
)


@pytest.fixture
def mine(tmp_path):
    def load(text, include="linux-cpu"):
        write(tmp_path / "mine.toml", f'schema = 1\ninclude = ["{include}"]\n{text}')
        return load_catalog([tmp_path]).recipes[0]

    return load


def depth(file):
    names = tomllib.loads(file.read_text(encoding="utf-8")).get("include", [])
    return max((1 + depth(RECIPES / f"{name}.toml") for name in names), default=0)


def test_no_shipped_recipe_is_more_than_two_includes_deep():
    assert max(map(depth, RECIPES.glob("*.toml"))) == 2


@pytest.mark.parametrize("name", ["parts/cpu", "accelerators/cpu", "parts/checks-kernels"])
def test_a_users_part_does_not_change_a_shipped_recipe(jaxbuild, tmp_path, name):
    part = write(tmp_path / f"{name}.toml", "schema = 1")
    write(tmp_path / "parts/other.toml", "schema = 1")
    assert load_catalog([tmp_path]).recipes == CATALOG.recipes
    lines = jaxbuild("list", "--recipes", tmp_path).err.splitlines()
    (warning,) = (line for line in lines if line.startswith("warning:"))
    assert f"{part} is not used" in warning


def test_a_users_part_serves_their_own_recipe_and_can_build_on_ours(tmp_path, mine):
    write(tmp_path / "parts/cpu.toml", 'schema = 1\ninclude = ["parts/cpu"]\nextra = "mine"')
    recipe = mine('platform = "linux-cpu"\nreleases = "*"', include="parts/cpu")
    assert (recipe.extra, recipe.checks) == ("mine", OURS.checks)
    assert load_catalog([tmp_path]).warnings == ()


@pytest.mark.parametrize(("version", "more"), [("0.7.1", 1), ("0.7.2", 0)])
def test_adding_a_source_tree_keeps_the_others(mine, version, more):
    source = mine(TREE.format(version)).source
    assert source.tree_for(Version(version)).commit == "a" * 40
    assert len(source.trees) == len(OURS.source.trees) + more


def test_an_added_era_wins_for_its_versions_and_can_share_arguments(mine):
    era = 'name = "G"\nversions = ">=0.12"\narguments_from = "F"\narguments.win = ["--new"]'
    source = mine(f"[[source.eras]]\n{era}").source
    kept = source.era_for(Version("0.11.2"))
    assert kept == OURS.source.era_for(Version("0.11.2"))
    assert source.era_for(Version("0.12")).arguments == kept.arguments | {"win": ("--new",)}


def test_the_list_of_chips_can_be_included_by_its_earlier_name(tmp_path):
    text = 'schema = 1\ninclude = ["linux-cpu", "parts/isolation"]\nwithout = ["modules"]'
    write(tmp_path / "mine.toml", text)
    assert "1ae0:0027" in load_catalog([tmp_path]).recipes[0].lists["tpu-chips"]


def test_included_keys_can_be_left_out(mine):
    recipe = mine(f'without = ["extra", "source.trees"]\n{TREE.format("0.7.1")}')
    assert (recipe.extra, len(recipe.source.trees)) == (None, 1)


def test_changing_a_named_list_changes_every_use_of_it(mine):
    probes = mine('lists.kernels = ["solve"]', include="linux-cuda12").checks.probes
    assert probes["cpu"].reports == ("import", "solve")
    for name in ("device", "compile"):
        assert "solve" in probes[name].reports
        assert "cholesky" not in probes[name].reports


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('without = ["source.tres"]', "Did you mean 'trees'?"),
        ('without = ["extra.more"]', "no included file sets 'extra.more'"),
        ('without = "extra"', "without must be a list"),
        ('lists.kernels = "solve"', "lists.kernels: this must be a list"),
        ('[[source.eras]]\nname = "D"\nversions = "*"\narguments_from = "F"', "leads back here"),
        ('[[source.eras]]\nname = "G"\nversions = "*"\narguments_from = "Z"', "'Z' is not another"),
        ('[[source.eras]]\nname = "G"\nversions = "*"', "needs 'arguments' or 'arguments_from'"),
        ("checks.probes.cpu.options.tolerence = 1", "Did you mean 'tolerance'?"),
        ("checks.rules.mine.options.tolerence = 1", "rules.mine.options.tolerence: unknown"),
        ('checks.rules.mine.options.plugin = "requried"', "Did you mean 'required'?"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(mine, text, expected):
    with pytest.raises(BadInput) as refusal:
        mine(text)
    assert expected in f"{refusal.value.message} {refusal.value.remedy}"


def test_a_users_probe_takes_any_option_and_plugin_still_takes_a_reason(tmp_path, mine):
    write(tmp_path / "own.py", "")
    text = """
[checks]
probes.own = { script = "own.py", options.colour = "red" }
rules.everyone.options.size = 3
probes.compile.options.plugin = "it is not required here"
"""
    probes = mine(text, include="linux-cuda12").checks.probes
    assert probes["own"].options == {"colour": "red"}
    assert probes["compile"].options["plugin"] == "it is not required here"
