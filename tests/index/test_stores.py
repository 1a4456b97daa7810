import os
from urllib.parse import unquote_plus

import pytest

from tests.index import stand_in_gh
from tests.index.sets import files_of, links_of, make_set, records_of

GITHUB = ("--github", "owner/wheels")


@pytest.fixture
def releases(server, tmp_path, monkeypatch):
    """The folder in which the stand-in for gh keeps its releases."""
    programs = stand_in_gh.install(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_GH", str(server.root))
    monkeypatch.setenv("GITHUB_SERVER_URL", server.url)
    monkeypatch.setenv("GH_TOKEN", "stand-in")
    return server.root / "owner/wheels/releases/download"


def test_a_bucket_that_reads_plus_as_a_space_serves_every_link(
    add, jaxbuild, site, server, tmp_path
):
    def as_a_bucket_would(handler):
        body = server.body(unquote_plus(handler.path))
        handler.answer(200, body) if body else handler.answer(404)

    place = ("--files-dir", server.root / "bucket", "--files-url", f"{server.url}/bucket/")
    assert add(make_set(tmp_path), *place).code == 0
    assert not list(site.rglob("*.whl*"))
    server.faults = [as_a_bucket_would] * 4
    seen = jaxbuild("index", "verify", site, "--json").json
    assert (seen["files"], seen["problems"]) == (4, [])


def test_wheels_go_to_github_releases_and_pruning_removes_them(
    add, jaxbuild, site, releases, tmp_path
):
    nights = [make_set(tmp_path, f"0.8.0.dev2026010{day}") for day in (1, 2)]
    assert add(*nights, *GITHUB).code == 0
    assert jaxbuild("index", "verify", site).code == 0
    assert not list(site.rglob("*.whl*"))

    assert "--github" in jaxbuild("index", "prune", site, "--keep", 1).err
    assert jaxbuild("index", "prune", site, "--keep", 1, *GITHUB).code == 0
    assert [release.name for release in releases.iterdir()] == ["wheels-0.8.0.dev20260102"]
    assert jaxbuild("index", "verify", site).code == 0


def test_a_release_stays_while_a_later_set_uses_one_of_its_files(
    add, jaxbuild, site, releases, tmp_path
):
    for day in (1, 2):
        add(make_set(tmp_path, f"0.8.0.dev2026010{day}", jaxlib_release="0.7.2"), *GITHUB)
    jaxbuild("index", "prune", site, "--keep", 1, *GITHUB)
    left = files_of(releases / "wheels-0.8.0.dev20260101")
    assert [name.split("-")[0] for name in left] == ["jaxlib", "jaxlib"]
    assert jaxbuild("index", "verify", site).code == 0


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [("STAND_IN_GH_RENAMES", "1", "under that name"), ("GH_TOKEN", "", "Bad credentials")],
)
def test_an_upload_that_goes_wrong_is_never_linked_to(
    add, site, releases, tmp_path, monkeypatch, variable, value, expected
):
    folder = make_set(tmp_path)
    with monkeypatch.context() as patched:
        patched.setenv(variable, value)
        result = add(folder, *GITHUB)
    assert (result.code, expected in result.err) == (4, True)
    assert not records_of(site)
    assert add(folder, *GITHUB).code == 0
    assert len(links_of(site / "linux-cpu/links.html")) == 2


def test_a_missing_gh_is_named(add, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = add(make_set(tmp_path), *GITHUB)
    assert (result.code, "gh auth login" in result.err) == (3, True)


@pytest.mark.parametrize(
    "options",
    [
        ("--files-dir", "bucket"),
        ("--files-dir", "bucket", "--files-url", "bucket.example"),
        ("--files-dir", "bucket", "--files-url", "https://me:hunter/2@bucket.example"),
        ("--github", "wheels"),
        ("--github", "owner/wheels", "--files-url", "https://bucket.example"),
    ],
)
def test_options_that_name_no_one_place_are_refused(add, site, tmp_path, options):
    assert add(make_set(tmp_path), *options).code == 2
    assert not site.exists()
