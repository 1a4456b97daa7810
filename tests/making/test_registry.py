"""Adding a route, and naming one in a recipe."""

import hashlib
from pathlib import Path

import pytest

from jaxbuild.making.registry import ROUTES
from tests.helpers.demo import PLATFORM
from tests.helpers.wheels import members_of
from tests.making.text_route import TextRoute


@pytest.fixture
def text_engine(demo, monkeypatch):
    """The index has no wheel of `engine`: a new route makes it."""
    monkeypatch.setitem(ROUTES, "text", TextRoute())
    (demo.server.root / "1.0.txt").write_bytes(b"speed = 9\n")
    sha256 = hashlib.sha256(b"speed = 9\n").hexdigest()
    pin = f'{{ file = "1.0.txt", sha256 = "{sha256}", url = "{demo.server.url}/1.0.txt" }}'
    demo.recipe(f'route = "text"\nmatches = "demo"\nfiles = [{pin}]')
    demo.publish("1.0")
    return demo


def test_a_new_route_builds_a_set(text_engine):
    text_engine.publish("2.0")
    report = text_engine.build("--json").json

    engine = report["wheels"][1]
    assert (report["status"], report["jax"], engine["route"]) == ("passed", "1.0", "text")
    assert members_of(Path("out", engine["file"]))["engine/__init__.py"] == b"speed = 9\n"


def test_a_release_that_the_route_cannot_make_is_refused(text_engine):
    text_engine.publish("2.0")
    result = text_engine.plan("--jax", "2.0")

    assert result.code == 2
    assert "--jax 1.0" in result.err


def test_doctor_and_the_build_both_ask_a_new_route_what_it_needs(text_engine, monkeypatch):
    monkeypatch.setattr(TextRoute, "ink", "lacking")
    doctor = text_engine.jaxbuild(
        "doctor", "--platform", PLATFORM, "--recipes", text_engine.recipes
    )
    build = text_engine.build()

    assert (doctor.code, build.code) == (3, 3)
    assert "ink: Refill it." in doctor.out
    assert "ink: Refill it." in build.err


def test_naming_repack_labels_a_wheel_that_has_no_patch(demo):
    demo.release("1.0")
    demo.recipe('route = "repack"')
    engine = demo.build("--json").json["wheels"][1]

    assert engine["route"] == "repack"
    assert engine["version"].startswith("1.0+jb.")


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ("repak", "Did you mean"),
        ("pin", "must be changed for answer"),
        ("sdist", "engine 1.0 has no sdist"),
        ("source", "is not under source.wheels"),
    ],
)
def test_a_named_route_that_cannot_make_the_wheel_is_refused(demo, route, message):
    demo.release("1.0")
    demo.patch(target="engine")
    demo.recipe(f'route = "{route}"')
    result = demo.plan()

    assert result.code == 2
    assert message in result.err
