import os
from urllib.parse import unquote_plus

import pytest

from jaxbuild.workflows.index.stores import FolderStore
from tests.workflows.index import stand_in_gh
from tests.workflows.index.sets import files_of, links_of, make_set, records_of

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


@pytest.fixture(params=["site", "bucket", "github"])
def store(request, site, server):
    """The options that name a store, and the folder that has its files."""
    if request.param == "github":
        return GITHUB, request.getfixturevalue("releases")
    if request.param == "site":
        return (), site / "files"
    bucket = server.root / "bucket"
    return ("--files-dir", bucket, "--files-url", f"{server.url}/bucket"), bucket


def outcome_of(result):
    assert result.code == 0
    return result.json["results"][0]["outcome"]


def test_adding_a_set_again_restores_its_lost_and_damaged_files(
    add, jaxbuild, site, store, tmp_path
):
    options, stored = store
    folder = make_set(tmp_path)
    add(folder, *options)
    deleted, overwritten, truncated, intact = sorted(stored.rglob("*.whl*"))
    deleted.unlink()
    overwritten.write_bytes(bytes(overwritten.stat().st_size))
    truncated.write_bytes(truncated.read_bytes()[:10])
    os.utime(intact, (1, 1))

    assert outcome_of(add(folder, *options, "--json")) == "repaired"
    assert jaxbuild("index", "verify", site).code == 0
    assert intact.stat().st_mtime == 1
    assert outcome_of(add(folder, *options, "--json")) == "unchanged"


def test_a_new_set_restores_a_wheel_that_it_shares_with_an_earlier_one(
    add, jaxbuild, site, tmp_path
):
    add(make_set(tmp_path, "0.8.0.dev20260101", jaxlib_release="0.7.2"))
    next(site.rglob("jaxlib*.whl")).unlink()
    later = make_set(tmp_path, "0.8.0.dev20260102", jaxlib_release="0.7.2")
    assert outcome_of(add(later, "--json")) == "added"
    assert jaxbuild("index", "verify", site).code == 0


def test_a_wheel_is_restored_only_where_its_link_leads(add, site, server, tmp_path):
    folder, bucket = make_set(tmp_path), server.root / "bucket"
    add(folder, "--files-dir", bucket, "--files-url", f"{server.url}/bucket")
    result = add(folder, "--json")
    assert (outcome_of(result), "was not checked" in result.err) == ("unchanged", True)
    assert not list(site.rglob("*.whl*"))


@pytest.mark.parametrize("url", ["files", "https://bucket.example"])
def test_a_large_wheel_that_is_damaged_and_has_its_size_is_lacking(tmp_path, url):
    wheel = tmp_path / "large.whl"
    wheel.write_bytes(bytes(2 << 20))
    store = FolderStore(tmp_path / "store", url)
    store.put("1.0", [wheel])
    wheel.write_bytes(b"x" * (2 << 20))
    assert store.lacks("1.0", [wheel]) == [wheel]
