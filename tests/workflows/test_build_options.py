from pathlib import Path

import pytest

from jaxbuild.cli.wheel_command import wheel_command
from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.support.errors import BadInput
from jaxbuild.support.progress import Progress
from jaxbuild.workflows.build import build
from tests.helpers.demo import PLATFORM


def test_the_command_line_and_the_model_have_the_same_options():
    flags = {p.opts[-1].removeprefix("--"): p.multiple for p in wheel_command.params}
    del flags["json"], flags["verbose"]
    assert flags == BuildOptions.repeatable()


def test_values_are_read_as_toml_and_frontends_give_them():
    given = {"gpu-arch": "8.6, sm_89", "no-smoke": "", "revision": "2", "require": "Emulated"}
    options = BuildOptions.read({**given, "jax": 1, "platform": None})
    assert options.gpu_arch == ("8.6", "sm_89")
    assert (options.no_smoke, options.revision, options.require) == (True, 2, "emulated")
    assert (options.jax, options.platform) == ("1", None)


def test_every_bad_value_is_reported_at_once():
    with pytest.raises(BadInput) as refused:
        BuildOptions.read({"revision": -1, "gpu-arch": ["fast"], "out": __file__, "jax": 0.5})
    options = {line.partition(":")[0] for line in refused.value.message.splitlines()}
    assert options == {"--revision", "--gpu-arch", "--out", "--jax"}


def test_an_option_overrides_its_variable_and_neither_is_shown(monkeypatch):
    monkeypatch.setenv("JAXBUILD_REMOTE_CACHE", "https://robot:hunter2@cache.example")
    assert "hunter2" in BuildOptions.read({}).remote_cache
    assert "hunter2" not in repr(BuildOptions.read({}))
    assert BuildOptions.read({"remote-cache": "grpc://other"}).remote_cache == "grpc://other"


def test_a_container_gets_only_the_options_that_hold_there(monkeypatch):
    monkeypatch.delenv("JAXBUILD_NIGHTLY_INDEX")
    local = {"container": True, "out": "sets", "python": "3.12", "require": "hardware"}
    options = BuildOptions.read({**local, "revision": 0, "find-links": ["wheels", "https://a.b/"]})
    assert options.portable() == {"revision": 0, "find-links": (Path("wheels"), "https://a.b/")}


def test_a_build_needs_no_command_line(demo, tmp_path):
    demo.release("1.0")
    given = {"platform": PLATFORM, "recipes": demo.recipes, "index-url": demo.server.index}
    report = build(BuildOptions.read({**given, "no-smoke": True, "out": "set"}), Progress())
    assert report.status == "passed"
    assert all((tmp_path / "set" / wheel.file).is_file() for wheel in report.wheels)
