"""Choosing among the real releases, with the shipped recipes. A stand-in answers for the GPU."""

from dataclasses import replace
from datetime import date

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from jaxbuild.formats.build_options import BuildOptions
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from jaxbuild.workflows.env.choosing import Chooser
from jaxbuild.workflows.env.code import Code
from jaxbuild.workflows.env.needs import Pin
from tests.making.test_auto import Machine, be  # noqa: F401

pytestmark = [pytest.mark.optin, pytest.mark.registry, pytest.mark.needs("cc")]


@pytest.fixture
def context(server, monkeypatch):
    """Upstream's archive is empty."""
    mirror = f"https://storage.googleapis.com/={server.url}/"
    monkeypatch.setenv("JAXBUILD_MIRRORS", mirror, prepend=" ")
    with open_context(Progress(), None, (), offline=False) as context:
        yield context


@pytest.mark.parametrize(
    ("gpus", "day", "pins", "release", "python"),
    [
        ((), "2023-12-05", [], "0.4.21", "3.11"),
        ((), "2025-06-01", ["jaxlib==0.3.15+cuda11.cudnn82"], "0.3.15", "3.10"),
        ((), "2025-06-01", ["jaxlib==0.1.74"], "0.2.27", "3.9"),
        ((), "2025-06-01", ["jaxlib==0.1.60"], "0.2.19", "3.9"),
        ((), "2023-02-22", [], "0.4.4", "3.10"),  # With jaxlib 0.4.3.
        ((), "2023-02-22", ["jaxlib>=0.4.4"], "0.4.12", "3.10"),
        ((), "2024-09-12", [], "0.4.31", "3.11"),  # 0.4.32 was yanked.
        ((86,), "2023-12-05", [], "0.4.22", "3.11"),  # The first with a plugin for CUDA.
        ((86,), "2023-12-05", ["jax==0.4.21"], "0.4.21", "3.11"),
    ],
)
def test_the_release_and_its_python(be, context, gpus, day, pins, release, python):  # noqa: F811
    be(Machine(gpus=gpus))
    catalog = load_catalog()
    request = replace(BuildOptions().request(catalog, context.host), substitutes=True)
    when = date.fromisoformat(day)
    chooser = Chooser(request, True, "jax", when, SpecifierSet(), catalog, context)
    choice = chooser.choose([Pin(Requirement(line)) for line in pins], Code(), Code())
    assert (str(choice.release), str(choice.pythons[0])) == (release, python)
