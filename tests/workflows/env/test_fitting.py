"""The release follows the code. Small wheels named jax stand in for four real releases."""

import pytest

from tests.helpers.demo import RECIPE, write
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow

RELEASES = {
    "0.4.30": "2024-06-18",
    "0.5.3": "2025-03-19",
    "0.6.0": "2025-04-17",
    "0.7.0": "2025-07-22",
}
OLD_CODE = "from jax import tree_map\n"  # 0.6.0 removed it.
NEW_CODE = "from jax import shard_map\n"  # 0.6.1 added it.


@pytest.fixture
def made(world):
    recipe = RECIPE.replace('"demo"', '"jax"').replace("wheels.demo", "wheels.jax")
    write(world.demo.recipes / "demo.toml", recipe.replace(">=1", ">=0"))
    folder = world.server.files
    for release, day in RELEASES.items():
        files = {
            "jax/__init__.py": "tree_map = 1" if release < "0.6" else "shard_map = 1",
            "jax/version.py": f'_release_version = "{release}"\n',
        }
        requires = [f"engine=={release}; extra == 'fast'"]
        jax = make_wheel(folder, "jax", release, files, requires=requires, extras=["fast"])
        world.dated(jax, day)
        world.dated(make_wheel(folder, "engine", release, {"engine.py": ""}), day)

    def made(*more, passes=True):
        world.commit(world.project, "2025-09-01")
        result = world.env("--json", "--skip-patch", "*", *more)
        assert result.code == (0 if passes else 1), result.out + result.err
        return result.json

    return made


def test_a_late_commit_gives_way_to_the_time_that_the_code_fits(world, made):
    world.wheel("six", "1")
    world.wheel("lib", "1", "2025-01-01", f"{OLD_CODE}import six", requires=["jax"])
    world.wheel("lib", "2", "2025-08-01", NEW_CODE, requires=["jax"])
    world.requires("lib")
    write(world.project / "train.py", OLD_CODE)
    result = made()
    assert (result["jax"], result["as_of"]) == ("0.5.3", "2025-04-16")
    assert [change["name"] for change in result["changes"]] == ["as-of", "six"]
    assert world.installed()["lib"] == "1"
    assert (result["checks"][0]["name"], result["checks"][0]["status"]) == ("package:lib", "passed")


@pytest.mark.optin
@pytest.mark.parametrize("code", [OLD_CODE, "import jax, forgotten"])
def test_a_project_that_does_not_import_fails(world, made, code):
    world.source(world.project, "mine", requires=["jax>=0.7"], code=code)
    (failed,) = (check for check in made(passes=False)["checks"] if check["status"] == "failed")
    assert (failed["name"], failed["blame"]) == ("package:mine", "test")
    assert not list(world.project.rglob("__pycache__"))


@pytest.mark.optin
def test_a_package_must_import_only_if_the_code_imports_it(world, made):
    for name in ("used", "unused"):
        world.wheel(name, "1", code="import jax, forgotten", requires=["jax"])
    world.requires("used", "unused")
    write(world.project / "train.py", "import used\n")
    statuses = {check["name"]: check["status"] for check in made(passes=False)["checks"]}
    assert (statuses["package:used"], statuses["package:unused"]) == ("failed", "not-run")


@pytest.mark.optin
def test_a_stale_file_does_not_break_the_rest(world, made):
    world.requires("jax")
    write(world.project / "train.py", NEW_CODE)
    write(world.project / "stale.py", "from jax import tree_map, tree_leaves, tree_flatten\n")
    result = made()
    assert (result["jax"], result["changes"]) == ("0.7.0", [])
    assert any("jax.tree_flatten" in note for note in result["notes"])


@pytest.mark.optin
def test_a_pin_counts_for_more_than_the_code(world, made):
    world.requires("jax>=0.6")
    write(world.project / "train.py", OLD_CODE)
    assert made()["jax"] == "0.7.0"
