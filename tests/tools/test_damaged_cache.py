"""A damaged cache is not the fault of the wheels. Each test has a cache of its own."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers.lab import ALL_PASS

pytestmark = pytest.mark.slow


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path / "own cache"))
    yield tmp_path / "own cache" / "jaxbuild-1"
    shutil.rmtree(tmp_path / "own cache", ignore_errors=True)


def truncate_bytecode(folder):
    """The header stays, so Python takes the file to be up to date."""
    files = list(folder.rglob("*.pyc"))
    assert files
    for file in files:
        os.truncate(file, 20)


def assert_repaired(lab, *arguments):
    result = lab.smoke("out", *arguments)
    assert result.code == 0, result.out
    assert "damaged" in result.err
    assert json.loads((lab.folder / "out" / "report.json").read_text())["status"] == "passed"
    again = lab.smoke("out", *arguments)
    assert (again.code, "cached environment" in again.err + again.out) == (0, False)
    return result


@pytest.mark.parametrize("options", [(), ("--offline",)])
def test_truncated_bytecode_is_not_blamed_on_the_wheels(lab, cache, options):
    lab.recipe(f"import gadget\n{ALL_PASS}")
    lab.build()
    lab.smoke("out", *options)
    truncate_bytecode(cache / "environments")
    assert_repaired(lab, *options)


@pytest.mark.parametrize("name", ["__init__.py", "RECORD", "WHEEL"])
def test_a_file_that_uvs_cache_has_lost_is_not_blamed_on_the_wheels(lab, cache, name):
    lab.recipe(f"from gadget import answer\n{ALL_PASS}")
    lab.build()
    (lost,) = cache.glob(f"uv/cache/archive*/*/gadget*/{name}")
    lost.unlink()
    shutil.rmtree(cache / "environments")
    assert_repaired(lab)


def test_a_source_file_that_is_changed_but_keeps_its_size_is_replaced(lab, cache):
    lab.recipe(f"import gadget; assert gadget.answer == 41\n{ALL_PASS}")
    lab.build()
    lab.smoke("out")
    for module in cache.glob("environments/**/gadget/__init__.py"):
        module.write_text("answer = 40\n")  # uv's cache has a hard link to it.
        shutil.rmtree(module.parent / "__pycache__")
    assert_repaired(lab)


def test_a_failure_that_comes_and_goes_gets_no_second_run(lab, cache):
    (runs := lab.folder / "runs").touch()
    count = f"print(sys.prefix, file=open({str(runs)!r}, 'a'), flush=True)"
    lab.recipe(
        f"import gadget; {count}\nassert len(open({str(runs)!r}).readlines()) != 2\n{ALL_PASS}"
    )
    wheel = lab.wheel()
    assert lab.smoke(wheel).code == 0
    second = lab.smoke(wheel)
    assert (second.code, second.checks["solve"]["blame"]) == (1, "wheels")
    assert "damaged" not in second.err
    first, reused = runs.read_text().splitlines()
    assert reused == first
    assert Path(first).exists()


def test_a_dependency_whose_record_was_always_wrong_is_not_damage(lab, cache):
    record = "sloppy/__init__.py,sha256=AAAA,12\nsloppy-1.0.dist-info/RECORD,,\n"
    sloppy = lab.wheel(
        {"sloppy-1.0.dist-info/RECORD": record}, "sloppy", folder=lab.folder / "other"
    )
    lab.recipe("sys.exit('wrong')")
    arguments = (lab.wheel(requires=["sloppy"]), "--find-links", sloppy.parent, "--offline")
    assert "wrong" in lab.smoke(*arguments).checks["solve"]["detail"]
    again = lab.smoke(*arguments)
    assert (again.code, "damaged" in again.err) == (1, False)


@pytest.mark.registry
@pytest.mark.optin
def test_a_damaged_conda_interpreter_is_not_blamed_on_the_wheels(lab, cache, monkeypatch):
    monkeypatch.setenv("PATH", "")
    lab.recipe(f"import colorsys\n{ALL_PASS}")
    other = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"
    assert lab.build("--python", other).code == 0
    lab.smoke("out")
    (module,) = {path.resolve() for path in cache.glob("conda/*/**/colorsys.py")}
    module.write_bytes(b"(" * module.stat().st_size)
    assert_repaired(lab)
    truncate_bytecode(cache / "conda")
    assert lab.smoke("out", "--offline").code == 0


@pytest.mark.registry
@pytest.mark.optin
@pytest.mark.needs("wine")
def test_a_wine_prefix_that_lost_its_links_is_not_blamed_on_the_wheels(lab, cache):
    lab.recipe(f"import gadget\n{ALL_PASS}", platform="win-gadget")
    assert lab.build(platform="win-gadget").json["evidence"] == "emulated"
    links = list(cache.glob("wine/*/dosdevices/*"))
    assert links
    for link in links:
        link.unlink()
    result = lab.smoke("out")
    assert (result.code, result.json["evidence"]) == (0, "emulated")
    assert "Setting up Wine" in result.err
    assert "Setting up Wine" not in lab.smoke("out").err
