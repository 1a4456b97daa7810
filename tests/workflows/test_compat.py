"""`jaxbuild compat`, as a user runs it."""

import json
import os

import pytest

from jaxbuild.checking.compat.default_changes import load_default_changes
from jaxbuild.checking.compat.dependents import dependents_in, owner_of
from jaxbuild.checking.diagnosis.inventory import Inventory
from jaxbuild.formats.jax_names import load_names
from jaxbuild.support.host import Host
from tests.helpers.demo import write
from tests.helpers.environments import environment
from tests.helpers.wheels import make_wheel

UPGRADE = """\
import jax
import jax.numpy as jnp
print(jax.lib.xla_bridge.get_backend().platform)
params = {"w": jax.random.normal(jax.random.key(0), (3,))}
def loss(p):
    return jnp.clip(p["w"], a_min=0.1).sum()
params = jax.tree_map(lambda x: x * 2, params)
"""
OLD = "import jax\n# café\njax.tree_map(f, x)\n"


def places(result):
    return [(each["file"], each["line"], each["name"]) for each in result.json["problems"]]


def notebook(*cells):
    code = [{"cell_type": "code", "source": each.splitlines(keepends=True)} for each in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "jax.tree_map"}, *code]})


def test_one_run_finds_all_three_errors_of_an_upgrade(jaxbuild, tmp_path):
    write(tmp_path / "train.py", UPGRADE)
    result = jaxbuild("compat", "train.py", "--jax", "0.10.2", "--json")
    assert result.code == 1
    keys = ("line", "name", "on_import", "removed_in", "replacement")
    assert [tuple(each[key] for key in keys) for each in result.json["problems"]] == [
        (3, "jax.lib.xla_bridge", True, "0.9.0", "jax.extend.backend.get_backend"),
        (6, "jax.numpy.clip(a_min=)", False, "0.10.0", "jax.numpy.clip(min=)"),
        (7, "jax.tree_map", True, "0.6.0", "jax.tree.map"),
    ]
    text = jaxbuild("compat", "train.py", "--jax", "0.10.2").out
    for expected in ("train.py:7", "jax.tree.map", '"jax_threefry_partitionable", False'):
        assert expected in text


def test_the_releases_that_fit_come_with_the_reason_for_each_end(jaxbuild, tmp_path):
    write(tmp_path / "train.py", UPGRADE)
    result = jaxbuild("compat", ".", "--json")
    releases = result.json["releases"]
    assert (result.code, releases[0], releases[-1]) == (0, "0.4.11", "0.5.3")
    text = jaxbuild("compat", ".").out
    assert "jax.random.key was added in 0.4.11" in text
    assert "jax.tree_map was removed in 0.6.0" in text
    assert jaxbuild("compat", ".", "--jax", "0.4.38+jb.1").code == 0
    assert jaxbuild("compat", ".", "--jax", "latest").code == 1


def test_it_fails_if_no_release_fits(jaxbuild, tmp_path):
    write(tmp_path / "a.py", "import jax\njax.tree_map\njax.set_mesh\n")
    result = jaxbuild("compat", "a.py")
    assert result.code == 1
    assert "jax.tree_map was removed" in result.out


def test_a_name_that_no_release_has_is_named_once(jaxbuild, tmp_path):
    write(tmp_path / "a.py", "import jax\ndef f():\n  jax.jitt\n  jax.jitt\n")
    result = jaxbuild("compat", "a.py")
    assert (result.code, result.out.count("jax.jitt")) == (0, 1)
    assert "a.py:3" in result.out


def test_many_problems_fit_a_screen_unless_all_are_asked_for(jaxbuild, tmp_path):
    write(tmp_path / "a.py", "import jax\n" + "jax.tree_map\n" * 200)
    assert len(jaxbuild("compat", ".", "--jax", "0.6.0").out.splitlines()) < 10
    assert jaxbuild("compat", ".", "--jax", "0.6.0", "--all").out.count("jax.tree_map") == 200


@pytest.mark.parametrize(
    ("code", "release", "expected"),
    [
        ("jax.random.uniform(key)", "0.5.0", ["0.5.0"]),
        ("jax.random.uniform(key)", "0.4.38", []),
        ("jax.numpy.sum(x)", "0.5.0", []),
        ("jax.random.uniform(key); jax.set_mesh", "0.10.2", []),
        ("jax.random.bits; jax.config.update('jax_threefry_partitionable', False)", "0.5.0", []),
    ],
)
def test_a_silent_change_is_named_only_where_it_matters(
    jaxbuild, tmp_path, code, release, expected
):
    write(tmp_path / "a.py", f"import jax\n{code}\n")
    result = jaxbuild("compat", "a.py", "--jax", release, "--json")
    assert (result.code, [each["release"] for each in result.json["changes"]]) == (0, expected)


@pytest.mark.parametrize("change", load_default_changes(), ids=lambda change: change.names[0])
def test_each_silent_change_has_real_names_and_a_way_back(change):
    for name in change.names:
        assert change.release in load_names().history(name).releases
    assert change.how_to_restore(change.release)


def test_an_option_that_is_gone_is_not_offered(jaxbuild, tmp_path):
    write(tmp_path / "a.py", "import jax\njax.random.randint\n")
    changes = jaxbuild("compat", "a.py", "--jax", "0.10.2", "--json").json["changes"]
    assert [(each["release"], each["restore"]) for each in changes][-1] == ("0.7.2", None)


@pytest.mark.parametrize(
    "data",
    [
        OLD.replace("\n", "\r\n").encode(),
        OLD.replace("\n", "\r").encode(),
        OLD.encode("utf-8-sig"),
        OLD.encode("utf-16"),
        OLD.encode("cp1252"),
        OLD.replace("# café", "# coding: shift_jis 表").encode("shift_jis"),
        OLD.replace("# café", "!pip install jax").encode(),
        OLD.replace("# café", "def f[T](x: T): return f'{x['a']}'").encode(),
        OLD.replace("# café", "type Key = jax.random.KeyArray").encode(),
    ],
)
def test_files_as_people_save_them(jaxbuild, tmp_path, data):
    (tmp_path / "mon modèle.py").write_bytes(data)
    result = jaxbuild("compat", ".", "--jax", "0.10.2", "--json")
    assert places(result) == [("mon modèle.py", 3, "jax.tree_map")]
    assert result.json["unread"] == []


def test_a_notebook_with_magics(jaxbuild, tmp_path):
    cells = notebook(
        "%matplotlib inline\n!pip install \\\n  jax\nfiles = !ls\nimport jax\njax.jit?",
        "%%bash\necho jax.tree_map(",
        "%%time\nif x:\n  %cd ..\ny = (1\n  % 2)\njax.tree_map(f, y)",
        "%timeit -n 10 jax.tree_leaves(x)\nawait run()",
        "some plain words",
        "pip install jax",
        "  jax.tree_flatten(x)",
    )
    write(tmp_path / "a.ipynb", cells)
    result = jaxbuild("compat", ".", "--jax", "0.10.2", "--json")
    assert [(each["cell"], each["line"], each["name"]) for each in result.json["problems"]] == [
        (4, 6, "jax.tree_map"),
        (5, 1, "jax.tree_leaves"),
        (8, 1, "jax.tree_flatten"),
    ]
    (unread,) = result.json["unread"]
    assert unread["reason"].startswith("Cell 6: Line 1")


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_judged(jaxbuild, tmp_path):
    write(tmp_path / "good.py", OLD)
    bad = {
        "two.py": 'print "hello"\n',
        "nul.py": "import jax\0\n",
        "deep.py": "import jax\nx = " + "1 + " * 2000 + "1\n",
        "list.ipynb": "[]",
        "cut.ipynb": notebook("import jax")[:-5],
    }
    for name, text in bad.items():
        write(tmp_path / name, text)
    (tmp_path / "gone.py").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.py")
    result = jaxbuild("compat", ".", "--json")
    assert (result.code, result.json["releases"][-1]) == (0, "0.5.3")
    assert {each["file"] for each in result.json["unread"]} == {*bad, "gone.py", "pipe.py"}
    assert jaxbuild("compat", "two.py").code == 2


def test_environments_and_hidden_folders_are_not_part_of_a_project(jaxbuild, tmp_path):
    write(tmp_path / "src/a.py", OLD)
    write(tmp_path / "py311/pyvenv.cfg", "")
    write(tmp_path / "conda/conda-meta/history", "")
    for folder in ("py311", "conda", ".ipynb_checkpoints", "lib/site-packages"):
        write(tmp_path / folder / "b.py", OLD)
    result = jaxbuild("compat", ".", "src", tmp_path / "src/a.py", "--jax", "0.10.2", "--json")
    assert places(result) == [("src/a.py", 3, "jax.tree_map")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "jaxbuild compat ."),
        (("missing.py",), "missing.py"),
        (("empty",), "no Python code"),
        (("venv",), "--env venv"),
        (("a.py", "--env", "venv"), "either"),
        (("a.py", "--jax", "new"), "not a version"),
        (("a.py", "--jax", "0.4.99"), "--jax 0.5.0"),
        (("a.py", "--jax", "99"), "Upgrade jaxbuild"),
    ],
)
def test_bad_input(jaxbuild, tmp_path, arguments, expected):
    write(tmp_path / "a.py", OLD)
    write(tmp_path / "venv/pyvenv.cfg", "")
    (tmp_path / "empty").mkdir()
    result = jaxbuild("compat", *arguments)
    assert result.code == 2
    assert expected in result.err


@pytest.fixture
def installed(tmp_path):
    """Stand-ins for jax and its users. Each would fail if it were run."""
    stop = "raise SystemExit\n"
    checkout = tmp_path / "checkout"
    write(checkout / "mine/__init__.py", "import jax\njax.tree\n")
    projects = [
        ("jax", "0.10.2+jb.1", {"jax/__init__.py": stop + "import jax.nothing"}, []),
        ("Old.Saver", "1", {"space/saver/__init__.py": OLD, "space/saver/a_test.py": OLD}, ["jax"]),
        ("optional", "2", {"opt.py": stop + "def f():\n  import jax"}, ["jax; extra == 'jax'"]),
        ("unrelated", "3", {"other/__init__.py": stop + "import jaxtyping"}, []),
        ("trainer", "5", {"trainer.py": "import space.saver"}, ["old-saver"]),
        ("mine", "4", {"mine.pth": f"{checkout}\n"}, []),
    ]
    wheels = [make_wheel(tmp_path, *project, requires=needs) for *project, needs in projects]
    return environment(tmp_path / "env", *wheels)


def test_an_environment_is_judged_on_its_own_jax(jaxbuild, installed):
    result = jaxbuild("compat", "--env", installed, "--json")
    assert (result.code, result.json["jax"]) == (1, "0.10.2")
    assert [each["name"] for each in result.json["packages"]] == ["mine", "old-saver", "optional"]
    assert [(each["package"], each["line"]) for each in result.json["problems"]] == [
        ("old-saver", 3)
    ]
    releases = result.json["releases"]
    assert (releases[0], releases[-1]) == ("0.4.25", "0.5.3")
    result = jaxbuild("compat", "--env", installed, "--jax", "0.5.3")
    assert result.code == 0
    assert "old-saver 1" in result.out


def test_the_projects_that_use_jax_are_found_from_their_metadata(installed, tmp_path):
    (site,) = installed.glob("lib/*/site-packages")
    inventory = Inventory(installed / "bin/python", Host.current(), [site], {})
    found = [(each.copy.name, each.modules, each.requires_jax) for each in dependents_in(inventory)]
    assert found == [
        ("mine", ("mine",), False),
        ("old-saver", ("space.saver",), True),
        ("optional", ("opt",), False),
        ("trainer", ("trainer",), False),
    ]
    assert owner_of(site / "space/saver/a_test.py", inventory).name == "old-saver"
    assert owner_of(tmp_path / "checkout/mine/__init__.py", inventory).name == "mine"
    assert owner_of(site / "stray.py", inventory) is None
