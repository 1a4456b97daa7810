from datetime import UTC, datetime, timedelta

import pytest

from jaxbuild.workflows.index.site import Site
from jaxbuild.workflows.index.stores import FolderStore
from jaxbuild.workflows.index.withdrawal import prune
from tests.workflows.index.sets import dead_links, files_of, links_of, make_set, records_of


def night(day):
    return f"0.8.0.dev202601{day:02}"


def releases_in(site, platform="linux-cpu"):
    return sorted(r["release"] for r in records_of(site).values() if r["platform"] == platform)


def test_pruning_keeps_the_last_nightlies_and_every_release(add, jaxbuild, site, tmp_path):
    add(*(make_set(tmp_path, release) for release in ("0.4.13", *map(night, (8, 9, 10)))))
    add(make_set(tmp_path, night(8), platform="win-cpu"))
    pruned = jaxbuild("index", "prune", site, "--keep", 2, "--json").json
    assert releases_in(site) == ["0.4.13", night(9), night(10)]
    assert releases_in(site, "win-cpu") == [night(8)]
    # That night's jax is still win-cpu's.
    assert [key.split("/")[1].split("-")[0] for key in pruned["files"]] == ["jaxlib"]
    assert not list(site.rglob(f"jaxlib-{night(8)}*linux*"))
    assert not dead_links(site)


def test_a_run_of_failures_does_not_push_out_the_last_good_night(add, jaxbuild, site, tmp_path):
    add(*(make_set(tmp_path, night(day), failed=day > 1) for day in (1, 2, 3, 4)))
    jaxbuild("index", "prune", site, "--keep", 2)
    assert releases_in(site) == [night(1), night(3), night(4)]


def test_files_outlive_their_links_by_the_grace(add, site, tmp_path):
    add(make_set(tmp_path, night(1)), make_set(tmp_path, night(2)))
    start = datetime.now(UTC)

    def prune_after(hours):
        now = start + timedelta(hours=hours)
        prune(Site(site), FolderStore.inside(Site(site)), 1, timedelta(hours=12), now)
        assert night(1) not in (site / "index.html").read_text("utf-8")
        assert not any(night(1) in name for name in links_of(site / "linux-cpu/nightly/links.html"))
        return (site / "files" / night(1)).exists()

    assert [prune_after(hours) for hours in (0, 11, 12)] == [True, True, False]
    assert releases_in(site) == [night(2)]


def test_pruning_deletes_only_what_it_wrote(add, jaxbuild, site, tmp_path):
    add(make_set(tmp_path, night(1)), make_set(tmp_path, night(2)))
    theirs = [
        site / "CNAME",
        site / "files" / night(1) / "notes.txt",
        site / "linux-cpu/about.html",
    ]
    for path in theirs:
        path.touch()
    jaxbuild("index", "prune", site, "--keep", 1)
    assert all(path.exists() for path in theirs)


def test_a_file_is_yanked_only_when_every_set_that_has_it_is(add, jaxbuild, site, tmp_path):
    add(make_set(tmp_path), make_set(tmp_path, python="3.12"))
    before = files_of(site)

    def yank(*arguments):
        assert jaxbuild("index", "yank", site, *arguments).code == 0
        links = links_of(site / "linux-cpu/links.html").values()
        return [link.attrs.get("data-yanked") for link in links]

    reason = 'wrong "values" <here>'
    assert yank("linux-cpu/0.7.2-cp311-*", "--reason", reason) == [None, reason, None]
    assert yank("linux-cpu/0.7.2-*", "--reason", reason) == [reason] * 3
    assert yank("*", "--undo") == [None] * 3
    assert files_of(site) == before


def test_a_yank_needs_a_reason_and_a_real_name(add, jaxbuild, site, tmp_path):
    name = add(make_set(tmp_path), "--json").json["results"][0]["set"]
    assert jaxbuild("index", "yank", site, name).code == 2
    typo = jaxbuild("index", "yank", site, name[:-1], "--reason", "why")
    assert (typo.code, f"Did you mean '{name}'" in typo.err) == (2, True)


@pytest.mark.parametrize("command", ["prune", "verify", "refresh"])
def test_a_folder_that_is_no_index_is_not_made_into_an_empty_one(jaxbuild, site, command):
    site.mkdir()
    result = jaxbuild("index", command, site)
    assert (result.code, "not an index" in result.err) == (2, True)
    assert not list(site.iterdir())
