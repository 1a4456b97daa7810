"""A file that is nested too deeply is treated like any other damaged file."""

import pytest

from jaxbuild.support.errors import DownloadFailed
from jaxbuild.support.text import parse_json
from jaxbuild.tools.cache import is_intact, seal
from jaxbuild.tools.wheels.provenance import patches_in
from tests.helpers.commands import current_cache
from tests.helpers.demo import write

DEEP = "[" * 100_000 + "]" * 100_000
TOML = {"arrays": f"x = {DEEP}", "dots": "x" + ".x" * 1500 + " = 1", "digits": "x = " + "1" * 5000}


@pytest.mark.parametrize("kind", TOML)
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("jaxbuild.toml", "lock"),
        ("mine/a.toml", "list --recipes mine"),
        ("mine/patch.toml", "wheel --dry-run --patches mine"),
        ("uv.toml", "wheel --dry-run"),
    ],
)
def test_such_toml_is_refused_by_name(jaxbuild, tmp_path, monkeypatch, file, command, kind):
    monkeypatch.delenv("PIP_INDEX_URL")
    path = write(tmp_path / file, f"schema = 1\n{TOML[kind]}")
    result = jaxbuild(*command.split())
    assert (result.code, path.name in result.err) == (2, True)


def test_the_limit_is_far_above_any_real_file():
    assert parse_json("[" * 60 + "]" * 60)
    with pytest.raises(ValueError, match="nested"):
        parse_json("[" * 70 + "]" * 70)


def test_such_a_page_is_not_an_index(fetcher, server):
    kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    server.faults = [lambda handler: handler.answer(200, DEEP.encode(), kind)]
    with pytest.raises(DownloadFailed, match="not a page"):
        fetcher.indexes.files("a", [server.index])


def test_such_json_in_the_cache_or_a_wheel_counts_as_absent(tmp_path):
    cache = current_cache()
    write(cache.folder("listings") / "key.json", DEEP)
    assert cache.recall("listings", "key") is None
    seal(tmp_path)
    next(tmp_path.iterdir()).write_text(DEEP)
    assert not is_intact(tmp_path)
    assert patches_in(DEEP) == []
