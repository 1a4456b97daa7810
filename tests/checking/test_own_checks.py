import json
import shutil

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.check_scripts import files_of
from jaxbuild.formats.own_checks import OwnChecks
from tests.helpers.demo import write
from tests.helpers.kits import with_checks
from tests.helpers.lab import ALL_PASS


def test_a_set_needs_no_recipes_or_patches_later(lab):
    write(lab.recipes / "sums.py", "import json\nX = json.load(open(__file__[:-7] + 'x.json'))")
    write(lab.recipes / "x.json", "42")
    lab.recipe(f"import gadget, sums\nassert gadget.answer == sums.X\n{ALL_PASS}")
    lab.patch()
    lab.build("--no-smoke")
    shutil.rmtree(lab.recipes)
    shutil.rmtree(lab.patches)
    result = with_checks(lab.jaxbuild("smoke", (lab.folder / "out").rename("moved"), "--json"))
    assert (result.code, result.json["evidence"]) == (0, "hardware")
    assert result.checks["patch:answer"]["status"] == "passed"


def test_every_shipped_recipe_is_recalled_with_the_same_checks(tmp_path):
    for recipe in load_catalog().recipes:
        OwnChecks(recipe).remember(tmp_path, {})
        recalled = OwnChecks.recall(tmp_path, {}).recipe
        assert (recalled.checks, recalled.promises) == (recipe.checks, recipe.promises)
        assert (list(recalled.wheels), recalled.extra) == (list(recipe.wheels), recipe.extra)


def test_what_jaxbuild_ships_is_not_copied(tmp_path):
    OwnChecks(None, list(load_catalog().patches.values())).remember(tmp_path, {})
    assert not list(tmp_path.iterdir())


def test_a_recipes_credentials_are_not_remembered(lab):
    recipe = lab.recipes / "gadget.toml"
    secret = "[wheels.gadget]\nindex = 'http://me:s3cret@127.0.0.1:9/'\n"
    write(recipe, recipe.read_text().replace("[wheels.gadget]\n", secret))
    OwnChecks(load_catalog([lab.recipes]).recipes[0]).remember(lab.folder / "out", {})
    text = (lab.folder / "out/jaxbuild-checks/checks.json").read_text()
    assert json.loads(text)["recipe"]["wheels"]["gadget"]["index"] == "http://127.0.0.1:9/"
    assert "s3cret" not in text


def test_a_new_set_forgets_the_old_ones_checks_and_spares_the_users_files(lab):
    lab.patch()
    lab.build("--no-smoke")
    write(mine := lab.folder / "out/jaxbuild-checks/notes.txt", "mine")
    result = lab.build("--no-smoke")
    assert (result.code, "notes.txt would be deleted" in result.err) == (2, True)
    mine.unlink()
    assert lab.build("--no-smoke", "--skip-patch", "answer").code == 0
    assert not (lab.folder / "out/jaxbuild-checks/patches").exists()


def test_a_damaged_probe_does_not_count_against_the_wheels(lab):
    lab.build("--no-smoke")
    (probe,) = (lab.folder / "out").rglob("own probe.py")
    probe.write_text("broken(")
    result = lab.jaxbuild("smoke", "out")
    assert (result.code, "has been changed" in result.err) == (2, True)


def test_a_script_brings_only_the_files_that_it_uses(tmp_path):
    used = ["work/main.py", "work/a.py", "work/pack/__init__.py", "work/pack/b.py", "work/d/x.npy"]
    for name in (*used, "work/unused.py", "work/pack/key.pem", "work/.env", "outside.txt"):
        write(tmp_path / name, "")
    write(tmp_path / "work/a.py", "from pack.b import c\nopen('d/x.npy'), open('.env')")
    write(tmp_path / "work/main.py", f"import a, os\n'../outside.txt', '\\0', '{'x' * 999}', '/'")
    assert set(files_of(tmp_path / used[0])) == {tmp_path / name for name in used}
