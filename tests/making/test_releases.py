import hashlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.tags import parse_tag

from jaxbuild.checking.audit.expectations import target_for
from jaxbuild.support.host import Host
from jaxbuild.workflows.loose_wheels import python_for
from tests.helpers.demo import versions
from tests.helpers.servers import Server
from tests.helpers.wheels import make_wheel

OWN = f"3.{sys.version_info.minor}"
NEXT = f"3.{sys.version_info.minor + 1}"


def tag(python, system="manylinux2014_x86_64", suffix=""):
    abi = "cp" + python.replace(".", "")
    return f"{abi}-{abi}{suffix}-{system}"


def pinned(wheel, url=None):
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    where = f', url = "{url}"' if url else ""
    return f'files = [{{ file = "{wheel.name}", sha256 = "{sha256}"{where} }}]\n'


def test_the_default_is_the_newest_release_that_has_a_set_for_this_python(demo):
    demo.release("1.0", "1.1", "2.0rc1")
    demo.publish("1.2")
    demo.engine("1.2", tag(NEXT))
    assert versions(demo.plan()) == {"demo": "1.1", "engine": "1.1"}


@pytest.mark.parametrize("options", [(), ("--jax", "latest"), ("--python", OWN)])
def test_a_newer_release_that_needs_a_newer_python_is_named(demo, options):
    demo.release("1.0")
    demo.server.attributes[demo.publish("1.1").name] = {"data-requires-python": f">={NEXT}"}
    demo.engine("1.1")
    demo.publish("1.2")  # It has no engine on any Python.
    (note,) = demo.plan(*options).json["notes"]
    assert "needs a newer Python" in note and f"--jax 1.1 --python {NEXT}" in note
    assert not demo.plan("--jax", "1.0").json["notes"]
    assert not demo.plan("--python", NEXT).json["notes"]


def test_the_nearest_release_on_any_python_is_suggested_and_no_sdist_is_fetched(demo):
    for version in ("1.1", "1.2"):
        (demo.server.files / f"demo-{version}.tar.gz").write_bytes(b"a stand-in for an sdist")
    demo.engine("1.2", tag(NEXT))
    demo.release("1.3")
    assert f"--jax 1.2 --python {NEXT}" in demo.plan("--jax", "1.0").json["error"]["remedy"]
    named = demo.plan("--jax", "1.0", "--python", OWN)
    assert f"--jax 1.3 --python {OWN}" in named.json["error"]["remedy"]
    assert not [path for path, _ in demo.server.requests if path.endswith(".tar.gz")]


def test_a_recipes_default_release_comes_before_the_newest_but_not_before_latest(demo):
    demo.release("1.0", "1.1")
    demo.recipe(top='default_release = "1.0"')
    assert demo.plan().json["jax"] == "1.0"
    assert demo.plan("--jax", "latest").json["jax"] == "1.1"


def test_the_nearest_python_is_taken_and_said_unless_one_was_named(demo):
    demo.release("1.0")
    demo.publish("1.2")
    demo.engine("1.2", tag(NEXT))
    plan = demo.plan("--jax", "1.2").json
    assert plan["python"] == NEXT
    assert NEXT in plan["notes"][0]
    refused = demo.plan("--jax", "1.2", "--python", OWN)
    assert refused.code == 2
    assert f"--python {NEXT}" in refused.json["error"]["remedy"]
    assert "--jax 1.0" in refused.json["error"]["remedy"]


@pytest.mark.parametrize("suffix", ["", "t"])
def test_a_free_threaded_python_gets_its_own_wheel(demo, suffix):
    demo.publish("1.0")
    wheels = {end: demo.engine("1.0", tag("3.13", suffix=end)) for end in ("", "t")}
    plan = demo.plan("--python", f"3.13{suffix}").json
    assert plan["wheels"][1]["file"] == wheels[suffix].name


def test_a_release_without_an_engine_of_its_own_takes_the_newest_that_it_accepts(demo):
    demo.release("1.0", "1.1", "1.3")
    demo.publish("1.2", pin=">=1.0,<=1.2")
    assert versions(demo.plan("--jax", "1.2"))["engine"] == "1.1"


def test_an_engine_that_failed_to_upload_for_one_platform_is_a_gap(demo):
    demo.release("1.0")
    demo.publish("1.1", pin=">=1.0,<=1.1")
    demo.engine("1.1", tag(OWN, "win_amd64"))
    result = demo.plan("--jax", "1.1")
    assert result.code == 2
    assert "engine 1.1 has no wheel for this platform" in result.err


def test_the_gap_is_told_for_the_python_that_came_nearest_to_a_set(demo):
    demo.release("1.0")
    demo.publish("1.1", tag=tag(NEXT))
    assert "engine 1.1 is not on the index" in demo.plan("--jax", "1.1").err
    assert "demo 1.1 has no wheel" in demo.plan("--jax", "1.1", "--python", OWN).err


def test_deleted_is_told_from_yanked_and_neither_is_substituted(demo):
    demo.release("1.0")
    demo.publish("1.1")
    deleted = demo.plan("--jax", "1.1")
    demo.server.attributes[demo.engine("1.1").name] = {"data-yanked": "wrong results"}
    yanked = demo.plan("--jax", "1.1")
    assert (deleted.code, yanked.code) == (2, 2)
    assert "engine 1.1" in deleted.err and "(deleted" in deleted.err
    assert "engine 1.1 was yanked (wrong results)" in yanked.err


def test_a_deleted_wheel_comes_from_the_recipes_archive(demo, tmp_path_factory):
    demo.publish("1.0")
    with Server(tmp_path_factory.mktemp("archive")) as archive:
        wheel = demo.engine("1.0", folder=archive.files)
        demo.recipe(f'archives = ["{archive.index}"]\n')
        assert versions(demo.build("--json"))["engine"] == "1.0"
        demo.recipe(f'archives = ["{archive.index}"]\n' + pinned(wheel))
        for cached in demo.cache.glob("*/files/*/engine*"):
            cached.unlink()
        assert versions(demo.build("--json"))["engine"] == "1.0"


def test_labelled_builds_are_not_taken_for_upstreams(demo):
    demo.release("1.0")
    demo.engine("1.0+cuda12")
    demo.publish("1.0+jb.1.p00000000", pin="==1.0")
    assert versions(demo.plan()) == {"demo": "1.0", "engine": "1.0"}


def test_the_newest_nightly_gets_the_patches_of_its_release(demo, monkeypatch):
    monkeypatch.delenv("JAXBUILD_NIGHTLY_INDEX")
    demo.release("1.0", "1.1.dev20260101", "1.1.dev20260102")
    demo.engine("1.1.dev20260103")
    demo.publish("1.1.dev20260102", pin=">=1.0,<=1.1")
    demo.patch(versions=">=1.1")
    chosen = versions(demo.plan("--jax", "nightly"))
    assert chosen["demo"].startswith("1.1.dev20260102+jb.")
    assert chosen["engine"] == "1.1.dev20260102"


def test_a_broken_nightly_is_not_replaced_by_an_older_one(demo, monkeypatch):
    monkeypatch.setenv("JAXBUILD_NIGHTLY_INDEX", demo.server.index)
    demo.release("1.1.dev20260101")
    demo.publish("1.1.dev20260102")
    assert demo.plan("--jax", "nightly").code == 2


def test_a_pairing_outside_upstreams_pin_must_be_explicit_and_is_marked(demo):
    demo.release("1.0")
    wheel = demo.engine("2.0.dev1+nightly")
    rule = pinned(wheel, f"{demo.server.url}/files/{wheel.name}") + "closed = true\n"
    demo.recipe(rule)
    assert "override = true" in demo.plan().json["error"]["remedy"]
    demo.recipe(rule + "override = true")
    report = demo.build("--json").json
    assert [w["patches"] for w in report["wheels"]] == [["override-engine"], []]
    assert "untested" in report["notes"][0]
    assert report["status"] == "passed"


def test_a_set_with_an_overridden_pin_keeps_no_file_of_the_working_folder(demo):
    demo.release("1.0")
    wheel = demo.engine("2.0")
    demo.recipe(pinned(wheel, f"{demo.server.url}/files/{wheel.name}") + "override = true")
    Path("private.txt").write_text("not for the set")
    assert demo.build().code == 0
    assert not list(Path("out").rglob("private.txt"))
    assert demo.jaxbuild("smoke", "out", "--index-url", demo.server.index).code == 0


def test_a_closed_wheel_is_never_patched(demo):
    demo.release("1.0")
    demo.recipe("closed = true")
    demo.patch(target="engine")
    assert "closed source" in demo.plan().json["error"]["message"]
    demo.recipe('closed = true\nroute = "repack"')
    assert "Remove `route`" in demo.plan("--skip-patch", "answer").json["error"]["remedy"]


def test_a_fully_pinned_recipe_is_planned_with_no_network(demo):
    path = demo.recipe(pinned(demo.engine("1.0")))
    text = path.read_text().replace('follows = "demo"\n', "")
    path.write_text(
        text.replace("[wheels.demo]\n", "[wheels.demo]\n" + pinned(demo.publish("1.0")))
    )
    assert versions(demo.plan()) == {"demo": "1.0", "engine": "1.0"}
    assert demo.server.requests == []
    assert demo.build().code == 0


def test_requirements_come_from_a_metadata_file_where_the_index_has_one(demo):
    demo.release("1.0")
    wheel = demo.publish("1.1")
    demo.server.attributes[wheel.name] = {"data-core-metadata": "true"}
    metadata = "Metadata-Version: 2.1\nName: demo\nVersion: 1.1\nRequires-Dist: engine==1.0\n"
    wheel.with_suffix(".whl.metadata").write_text(metadata)
    assert versions(demo.plan()) == {"demo": "1.1", "engine": "1.0"}
    assert f"/files/{wheel.name}" not in [path for path, _ in demo.server.requests]


def test_the_label_follows_the_input_the_patch_and_the_revision(demo):
    demo.release("1.0")
    demo.patch()
    labels = [versions(demo.plan())["demo"], versions(demo.plan())["demo"]]
    labels.append(versions(demo.plan("--revision", "77"))["demo"])
    demo.publish("1.0", requires_python=">=3")
    labels.append(versions(demo.plan())["demo"])
    diff = demo.patches / "answer/fix.diff"
    diff.write_text(diff.read_text().replace("42", "43"))
    labels.append(versions(demo.plan())["demo"])
    assert labels[0] == labels[1]
    assert len(set(labels)) == 4
    assert labels[2].startswith("1.0+jb.77.p")


def test_a_release_is_spelled_as_upstream_spells_it(demo):
    demo.release("1.2.0")
    assert demo.plan("--jax", "1.2").json["jax"] == "1.2.0"


@pytest.mark.parametrize("rule", ["", 'matches = "demo"'])
def test_a_wheel_outside_the_recipes_range_is_never_taken(demo, rule):
    demo.release("1.0")
    demo.recipe(f'versions = ">=2"\n{rule}')
    result = demo.plan()
    assert result.code == 2
    assert "needs engine 1.0" in result.err and "only >=2" in result.err


def test_a_patch_for_a_mistyped_target_is_not_silently_left_out(demo):
    demo.release("1.0")
    demo.patch(target="dmeo")
    result = demo.plan()
    assert result.code == 2
    assert "Did you mean 'demo'?" in result.err
    assert demo.plan("--skip-patch", "answer").code == 0


def test_matches_takes_the_newest_post_release_that_the_earlier_wheels_allow(demo):
    demo.recipe('matches = "demo"')
    demo.publish("1.0", "==1.0.*")
    demo.publish("2.0", "<=2.0.post1")
    demo.publish("3.0")
    for release in ("1.0", "2.0", "3.0"):
        for suffix in ("", ".post1", ".post2", ".1", ".post3.dev1"):
            demo.engine(release + suffix)
    demo.server.attributes["engine-1.0.post2-py3-none-any.whl"] = {"data-yanked": ""}
    chosen = [versions(demo.plan("--jax", release))["engine"] for release in ("1.0", "2.0", "3.0")]
    assert chosen == ["1.0.post1", "2.0.post1", "3.0"]


def test_accepts_takes_the_newest_plugin_whose_requirements_admit_the_release(demo):
    demo.recipe('[wheels.plugin]\naccepts = "demo"')
    demo.release("1.0", "2.0", "3.0")
    for version, bounds in {"0.1": "<2", "0.2": "<2", "0.3": ">=2,<3", "0.4.dev1": ">=1"}.items():
        make_wheel(demo.server.files, "plugin", version, {}, requires=[f"demo{bounds}"])
    assert versions(demo.plan("--jax", "1.0"))["plugin"] == "0.2"
    assert versions(demo.plan()) == {"demo": "2.0", "engine": "2.0", "plugin": "0.3"}
    error = demo.plan("--jax", "3.0").json["error"]
    assert "no plugin" in error["message"] and "accepts demo 3.0" in error["message"]
    assert "--jax 2.0" in error["remedy"]


def test_the_highest_build_tag_wins_as_it_does_in_pip(demo):
    demo.publish("1.0")
    for build in (2, 10, 1):
        wheel = demo.engine("1.0")
        wheel.rename(wheel.with_name(f"engine-1.0-{build}-py3-none-any.whl"))
    assert demo.plan().json["wheels"][1]["file"] == "engine-1.0-10-py3-none-any.whl"


def test_every_choice_between_equally_near_pythons_takes_the_newer(demo):
    demo.server.attributes[demo.publish("1.0").name] = {"data-requires-python": f"!={OWN}.*"}
    demo.engine("1.0")
    assert demo.plan().json["python"] == NEXT

    tags = parse_tag("py3-none-any")
    stand_in = SimpleNamespace(tags=tags, requires_python=f"!={OWN}.*", targets=set())
    assert str(python_for([stand_in], None, Host.current())) == NEXT
    assert str(target_for([stand_in]).python) == NEXT
