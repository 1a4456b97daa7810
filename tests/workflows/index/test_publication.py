import json

import pytest
from pypi_simple import PyPISimple

from tests.helpers.wheels import make_wheel, members_of
from tests.workflows.index.sets import (
    dead_links,
    edit_report,
    files_of,
    links_of,
    make_set,
    records_of,
    sha256,
    wheel_record,
)

JAX = "jax-0.7.2+jb.1.p00000001-py3-none-any.whl"


def with_wheel(folder, wheel, upstream=None, **more):
    edit_report(folder, lambda r: r["wheels"].append(wheel_record(wheel, upstream, **more)))
    return folder


def test_an_independent_client_reads_all_that_a_link_carries(jaxbuild, server, tmp_path):
    folder = make_set(tmp_path)
    assert jaxbuild("index", "add", server.root / "site", folder).code == 0
    with PyPISimple(f"{server.url}/site/linux-cpu/simple/") as client:
        assert client.get_index_page().projects == ["jax", "jaxlib"]
        (package,) = client.get_project_page("jax").packages
        metadata = client.get_package_metadata_bytes(package, verify=True)
        client.download_package(package, tmp_path / "got.whl", verify=True)
    assert package.digests == {"sha256": sha256(folder / JAX)}
    assert package.requires_python == ">=3.10"
    assert metadata == members_of(folder / JAX)["jax-0.7.2+jb.1.p00000001.dist-info/METADATA"]
    assert "%2Bjb" in package.url


def test_pages_are_html5_with_one_folder_for_each_normalised_name(add, site, tmp_path):
    folder = make_set(tmp_path)
    add(with_wheel(folder, make_wheel(folder, "jax_cuda12_plugin", "0.7.2", {})))
    assert (site / "linux-cpu/simple/jax-cuda12-plugin/index.html").is_file()
    assert all(
        page.read_text("utf-8").startswith("<!DOCTYPE html>") for page in site.rglob("*.html")
    )
    flat = links_of(site / "linux-cpu/links.html")
    assert len(flat) == 3
    assert flat[JAX].attrs["data-upload-time"].endswith("Z")
    assert not dead_links(site)


def test_platforms_and_nightlies_are_apart_and_share_one_copy_of_a_file(add, site, tmp_path):
    night = make_set(tmp_path, "0.8.0.dev20260101")
    assert add(make_set(tmp_path), make_set(tmp_path, platform="win-cpu"), night).code == 0
    assert ["win_amd64" in name for name in links_of(site / "win-cpu/links.html")] == [False, True]
    assert not any(
        "dev" in name or "win" in name for name in links_of(site / "linux-cpu/links.html")
    )
    assert all("dev" in name for name in links_of(site / "linux-cpu/nightly/simple/jax/index.html"))
    assert len(list(site.rglob(JAX))) == 1
    assert not dead_links(site)


def test_an_unchanged_wheel_is_linked_to_until_it_is_mirrored(add, site, server, tmp_path):
    folder = make_set(tmp_path, upstream=server)
    page = site / "linux-cpu/simple/jaxlib/index.html"
    add(folder)
    (link,) = links_of(page).values()
    assert link.url.startswith(server.url)
    assert not list(site.rglob("jaxlib-*"))

    assert "updated" in add(folder, "--mirror").out
    assert "unchanged" in add(folder).out
    (mirrored,) = links_of(page).values()
    assert mirrored.url.startswith("file:")
    assert mirrored.attrs["data-upload-time"] == link.attrs["data-upload-time"]
    assert not dead_links(site)


@pytest.mark.parametrize("has_address", [True, False])
def test_a_closed_wheel_is_never_rehosted(add, site, server, tmp_path, has_address):
    folder = make_set(tmp_path, platform="linux-tpu")
    closed = make_wheel(folder, "closed", "1.0", {})
    result = add(
        with_wheel(folder, closed, (has_address and server) or None, closed=True), "--mirror"
    )
    assert result.code == 0
    assert not list(site.rglob("closed-*"))
    assert (closed.name in links_of(site / "linux-tpu/links.html")) == has_address
    assert ("does not list it" in result.err) != has_address


def test_every_platform_of_the_catalogue_can_be_recorded(add, jaxbuild, site, tmp_path):
    names = [platform["name"] for platform in jaxbuild("list", "--json").json["platforms"]]
    assert add(*(make_set(tmp_path, platform=name, failed=True) for name in names)).code == 0
    assert {record["platform"] for record in records_of(site).values()} == set(names)


def test_adding_a_set_again_changes_nothing(add, site, tmp_path):
    folder = make_set(tmp_path)
    add(folder)
    before = files_of(site)
    assert add(folder, "--json").json["results"][0]["outcome"] == "unchanged"
    assert files_of(site) == before


def test_only_stronger_evidence_replaces_the_recorded(add, site, tmp_path):
    for offered, kept in [("compiled",) * 2, ("hardware",) * 2, ("lowered", "hardware")]:
        add(make_set(tmp_path, evidence=offered))
        (record,) = records_of(site).values()
        assert record["evidence"] == record["checks"][-1]["evidence"] == kept


def test_a_failed_set_is_recorded_without_wheels_until_it_passes(add, site, tmp_path):
    assert add(make_set(tmp_path / "bad", failed=True)).code == 0
    (record,) = records_of(site).values()
    assert (record["status"], record["checks"][-1]["status"]) == ("failed", "failed")
    assert not list(site.rglob("*.whl"))
    assert not (site / "linux-cpu").exists()

    add(make_set(tmp_path))
    assert [record["status"] for record in records_of(site).values()] == ["passed"]


def test_a_later_failure_of_other_wheels_leaves_the_good_set_on_offer(add, site, tmp_path):
    folder = make_set(tmp_path)
    other_wheels = make_set(tmp_path, label="jb.2.p00000002", failed=True)
    (other_wheels / "failed-report.json").rename(folder / "failed-report.json")
    add(folder)
    assert sorted(record["status"] for record in records_of(site).values()) == ["failed", "passed"]
    assert JAX in links_of(site / "linux-cpu/links.html")


def test_evidence_below_the_floor_is_held_back(add, site, tmp_path):
    weak = make_set(tmp_path, platform="win-cpu", evidence="lowered")
    result = add(weak, make_set(tmp_path), "--require", "compiled")
    assert result.code == 1
    assert "`lowered`" in result.err
    assert [record["platform"] for record in records_of(site).values()] == ["linux-cpu"]


def test_a_missing_wheel_holds_back_only_its_own_set(add, site, tmp_path):
    broken = make_set(tmp_path, platform="win-cpu")
    (jaxlib,) = broken.glob("jaxlib-*")
    jaxlib.unlink()
    result = add(broken, make_set(tmp_path), "--json")
    assert result.code == result.json["error"]["code"] == 2
    assert jaxlib.name in result.json["error"]["message"]
    assert [row["outcome"] for row in result.json["results"]] == ["refused", "added"]
    assert not (site / "win-cpu").exists()


def relabel_the_name_only(folder):
    (jaxlib,) = folder.glob("jaxlib-*")
    renamed = jaxlib.rename(folder / jaxlib.name.replace("0.7.2", "0.7.2+cuda12"))
    edit_report(folder, lambda report: report["wheels"].__setitem__(1, wheel_record(renamed)))


def editing(change):
    return lambda folder: edit_report(folder, change)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (relabel_the_name_only, "pip would discard it"),
        (lambda folder: (folder / JAX).write_bytes(b"PK"), "differ from report.json"),
        (lambda folder: (folder / "report.json").unlink(), "holds no report.json"),
        (lambda folder: (folder / "report.json").write_text("{"), "is not a report"),
        (editing(lambda r: r.update(platform="../elsewhere")), "does not name a set"),
        (editing(lambda r: r.update(jax="newest")), "does not name a set"),
        (editing(lambda r: r.update(platform="win-cpu")), "not a wheel for win-cpu"),
        (editing(lambda r: r.update(wheels=[])), "lists no wheels"),
        (editing(lambda r: r["wheels"][0].update(version="0.7.3")), "is not jax 0.7.3"),
        (editing(lambda r: r["wheels"][0].update(closed=True)), "closed source"),
        (editing(lambda r: r["checks"][1].update(wheels={JAX: "0" * 64})), "run on another"),
    ],
)
def test_a_set_that_is_not_what_it_says_is_refused(add, site, tmp_path, spoil, expected):
    folder = make_set(tmp_path)
    spoil(folder)
    result = add(folder)
    assert (result.code, expected in result.err) == (2, True), result.err
    assert not site.exists()


def test_a_rebuild_must_sort_above_the_one_before(add, jaxbuild, site, tmp_path):
    def rebuild(label, jaxlib_label=None):
        return add(make_set(tmp_path, label=label, jaxlib_label=jaxlib_label))

    assert rebuild("jb.9.pbbbbbbbb", "jb.9.pbbbbbbbb").code == 0
    lower = rebuild("jb.9.paaaaaaaa", "jb.9.pcccccccc")
    assert (lower.code, "--revision" in lower.err) == (2, True)
    assert rebuild("jb.10.paaaaaaaa", "jb.10.paaaaaaaa").code == 0
    # `jaxlib==0.7.2` would go on choosing the labelled one.
    assert rebuild("jb.11.paaaaaaaa").code == 2
    jaxbuild("index", "yank", site, "*", "--reason", "superseded")
    assert rebuild("jb.11.paaaaaaaa").code == 0


def test_another_python_is_not_a_rebuild(add, tmp_path):
    add(make_set(tmp_path, jaxlib_label="jb.1.pbbbbbbbb"))
    assert add(make_set(tmp_path, python="3.12", jaxlib_label="jb.1.paaaaaaaa")).code == 0


def test_a_published_file_never_changes(add, site, tmp_path):
    add(make_set(tmp_path))
    before = files_of(site)
    result = add(make_set(tmp_path, platform="win-cpu", content="other = True"))
    assert (result.code, "never changes" in result.err) == (2, True)
    assert files_of(site) == before


def test_somebody_elses_folder_is_not_taken_over(add, site, tmp_path):
    site.mkdir()
    (site / "index.html").write_text("mine")
    assert add(make_set(tmp_path)).code == 2
    assert files_of(site) == {"index.html": b"mine"}


@pytest.mark.parametrize("damage", ["{", json.dumps({"schema": 2})])
def test_a_damaged_record_stops_all_writing(add, site, tmp_path, damage):
    add(make_set(tmp_path))
    (record,) = site.glob("records/*/*.json")
    record.write_text(damage)
    before = files_of(site)
    result = add(make_set(tmp_path, "0.7.3"))
    assert (result.code, record.name in result.err) == (2, True)
    assert files_of(site) == before


def test_adding_needs_no_older_wheel(add, site, tmp_path):
    add(make_set(tmp_path))
    for wheel in site.rglob("*.whl*"):
        wheel.unlink()
    assert add(make_set(tmp_path, "0.7.3")).code == 0
    assert JAX in links_of(site / "linux-cpu/links.html")


def test_credentials_reach_no_record_or_page(add, site, server, tmp_path):
    secret = "https://robot:hunter2@index.example/simple/?token=hunter2"
    folder = make_set(tmp_path, upstream=server, detail=f"fetched from {secret}")

    def leak(report):
        source = report["wheels"][1]["inputs"][0]
        source["url"] = source["url"].replace("//", "//robot:hunter2@") + "?signature=hunter2"
        report["wheels"][0]["command"] = ["bazel", f"--remote_cache={secret}"]
        report["notes"] = [secret]

    edit_report(folder, leak)
    results = [add(folder, make_set(tmp_path, "0.7.3", failed=True, detail=secret))]
    results.append(add(folder, "--files-dir", "bucket", "--files-url", secret))
    assert [result.code for result in results] == [0, 2]
    assert not [name for name, data in files_of(site).items() if b"hunter2" in data]
    assert not [result for result in results if "hunter2" in result.out + result.err]
    assert any(
        link.url.startswith(server.url) for link in links_of(site / "linux-cpu/links.html").values()
    )


def test_a_rebuild_may_lack_a_patch_only_if_that_was_skipped(add, tmp_path):
    add(make_set(tmp_path))
    same = add(make_set(tmp_path, label="jb.2.p00000002"))
    assert (same.code, "has a higher version than" in same.err) == (0, False)
    poorer = make_set(tmp_path, label="jb.3.p00000003", evidence="inspected")
    edit_report(poorer, lambda report: report["wheels"][0].update(patches=["another"]))
    result = add(poorer)
    assert (result.code, "a-fix" in result.err) == (2, True)
    edit_report(
        poorer, lambda report: report.update(skipped_patches=[{"name": "a-fix", "bug": ""}])
    )
    result = add(poorer)
    assert result.code == 0
    assert "has lost these patches: a-fix." in result.err
    assert "weaker evidence: `inspected` in place of `hardware`" in result.err


@pytest.mark.parametrize("closed", [False, True])
def test_a_private_url_is_published_only_on_request(add, site, jaxbuild, tmp_path, closed):
    private = "https://storage.googleapis.com/t/hunter2"
    folder = make_set(tmp_path, detail=f"could not reach {private}/simple/.")

    def from_a_private_index(report):
        wheel = report["wheels"][1]
        wheel["inputs"][0]["url"] = f"{private}/{wheel['file']}"
        wheel.update(closed=closed, third_party=private)
        report["notes"] = [f"See {private} and https://github.com/jax-ml/jax/issues/1."]

    def leaks(top):
        return [name for name, data in files_of(top).items() if b"hunter2" in data]

    edit_report(folder, from_a_private_index)
    assert add(folder, make_set(tmp_path, "0.7.3", failed=True, detail=private)).code == 0
    assert not leaks(site)
    assert bool(list(site.rglob("jaxlib-*.whl"))) != closed
    assert "jax/issues/1." in next(iter(records_of(site).values()))["notes"][0]

    jaxbuild("index", "add", "linked", folder, "--link")
    assert "linux-cpu/links.html" in leaks(tmp_path / "linked")
    jaxbuild("index", "add", "linked", folder)
    assert not leaks(tmp_path / "linked")

    names = {"platform": "linux-cpu", "python": "3.11", "jax": "0.7.2", "name": folder.name}
    job = names | {"runner": "any", "identifier": "any", "compiles": False}
    summary = jaxbuild("workflow", "finish", json.dumps(job), ".", "absent").out
    assert "passed" in summary
    assert "hunter2" not in summary
    assert not leaks(folder)
