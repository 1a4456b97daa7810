"""What users wrote for the first release, and what it wrote for them, still works."""

import json
import shutil
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from tests.helpers.demo import write
from tests.workflows.index.sets import dead_links, links_of

STORED = Path(__file__).with_name("schema-1")
PARTS = json.loads((STORED / "parts.json").read_bytes())
PROBES = ("cuda", "iree", "kernels", "lowered", "nki", "tpu")
OWN = ("--recipes", "recipes", "--patches", "patches")
BUILD = ("wheel", "--platform", "linux-gadget", "--python", "3.11", "--find-links", "wheels", *OWN)


@pytest.fixture(autouse=True)
def _stored_files(_isolated, tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("PIP_NO_INDEX", "1")


def hashes(report):
    return {wheel["file"]: wheel["sha256"] for wheel in report["wheels"]}


def outcomes(report):
    return {check["name"]: (check["status"], check["evidence"]) for check in report["checks"]}


def published(site):
    return {name for page in site.glob("**/gadget/index.html") for name in links_of(page)}


@pytest.mark.parametrize(
    ("release", "stored", "code"),
    [("1.0", "passed/report.json", 0), ("2.0", "failed/failed-report.json", 1)],
)
def test_recipes_and_patches_give_the_same_wheels_and_verdict(jaxbuild, release, stored, code):
    before = json.loads((STORED / "sets" / stored).read_bytes())
    result = jaxbuild(*BUILD, "--jax", release, "--revision", "1", "--json")
    assert result.code == code, result.err
    after = result.json
    assert hashes(after) == hashes(before)
    assert (after["status"], after["evidence"]) == (before["status"], before["evidence"])
    assert outcomes(after).items() >= outcomes(before).items()


def test_a_set_can_be_tested_again_and_published(jaxbuild, tmp_path):
    assert jaxbuild("index", "add", "first", "sets/passed").code == 0
    assert jaxbuild("smoke", "sets/passed", *OWN).code == 0
    assert jaxbuild("index", "add", "second", "sets/passed", "--require", "hardware").code == 0
    assert published(tmp_path / "first") == published(tmp_path / "second") != set()


def test_an_index_keeps_its_sets_and_takes_new_ones(jaxbuild, tmp_path):
    site = tmp_path / "site"
    before = published(site)
    assert jaxbuild("index", "refresh", site).code == 0
    assert published(site) == before != set()
    assert jaxbuild(*BUILD, "--jax", "1.0", "--revision", "2", "--out", "new").code == 0
    assert jaxbuild("index", "add", site, "new").code == 0
    assert published(site) > before
    assert jaxbuild("index", "verify", site).code == 0
    assert not dead_links(site)


def test_an_index_still_holds_back_the_wheels_whose_failure_it_recorded(jaxbuild, tmp_path):
    jaxbuild(*BUILD, "--jax", "2.0", "--revision", "1", "--no-smoke", "--out", "untested")
    assert list((tmp_path / "untested").glob("gadget-2.0*.whl"))
    jaxbuild("index", "add", "site", "untested")
    assert not any(name.startswith("gadget-2.0") for name in published(tmp_path / "site"))


def own_recipe(folder, include, more=""):
    text = f'schema = 1\ninclude = {json.dumps(include)}\nplatform = "linux-own"\nreleases = "*"\n'
    write(folder / "own" / "own.toml", text + more)
    return load_catalog([folder / "own"]).recipes[0]


@pytest.mark.parametrize("part", PARTS)
def test_a_recipe_can_include_each_part_by_its_first_name(tmp_path, part):
    recipe = own_recipe(tmp_path, ["parts/jax", f"parts/{part}"])
    assert (list(recipe.wheels), recipe.extra) == (PARTS[part]["wheels"], PARTS[part]["extra"])
    assert recipe.checks.probes.keys() >= set(PARTS[part]["probes"])


@pytest.mark.parametrize("probe", PROBES)
def test_a_recipe_can_name_each_probe_script(tmp_path, probe):
    table = f'[checks.probes.own]\nscript = "probe_{probe}.py"\nreports = ["solve"]\n'
    assert own_recipe(tmp_path, ["parts/jax"], table).checks.probes["own"].path.is_file()
