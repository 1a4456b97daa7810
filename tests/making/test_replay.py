"""A plan that is saved as JSON and read back is the same plan, whatever its routes."""

import os
import platform
from dataclasses import replace
from pathlib import Path

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.plan import describe
from jaxbuild.formats.request import Request, SourceOptions
from jaxbuild.formats.saved_plan import SavedPlan
from jaxbuild.making.planner import plan_for
from jaxbuild.making.registry import ROUTES, make_wheels
from jaxbuild.making.replay import located, read_plan, save_plan
from jaxbuild.support.errors import BadInput
from jaxbuild.support.host import Host
from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import Context
from jaxbuild.tools.download.fetcher import Fetcher
from jaxbuild.tools.download.settings import read_settings
from tests.helpers.demo import DIFF, PLATFORM


class Run:
    """One run of jaxbuild, with a cache of its own."""

    def __init__(self, cache, catalog, index=None, source=None):
        self.catalog, self.cache, self.options = catalog, Cache(cache), source or SourceOptions()
        self.settings = read_settings({**os.environ, **({"PIP_INDEX_URL": index} if index else {})})

    def fetcher(self):
        return Fetcher(self.settings, self.cache, Progress())

    def plan(self, name, release=None):
        request = Request(self.catalog.platform(name), release, source=self.options)
        with self.fetcher() as fetcher:
            return plan_for(request, self.catalog, fetcher, self.cache, Host.current())

    def read(self, text):
        plan = read_plan(
            SavedPlan.model_validate_json(text), self.catalog, self.cache, self.options
        )
        with self.fetcher() as fetcher:
            return located(plan, fetcher, None)

    def build(self, plan):
        with self.fetcher() as fetcher:
            context = Context.of(fetcher, self.settings, self.cache, Progress())
            return [wheel.sha256 for wheel in make_wheels(plan, context)]


def saved(plan):
    return save_plan(plan).model_dump_json(by_alias=True, exclude_defaults=True)


def demo_run(demo, cache, index=None):
    return Run(cache, load_catalog([demo.recipes], [demo.patches]), index or demo.server.index)


def test_every_route_is_read_back_as_it_was_planned(demo, tmp_path):
    demo.release("1.0")
    demo.patch()
    run, routes = demo_run(demo, tmp_path / "cache"), set()
    for plan in (run.plan(PLATFORM), run.plan("win-cuda12"), run.plan("win-cpu", "0.3.10")):
        again = run.read(saved(plan))
        assert describe(again) == describe(plan)
        assert [(w.steps, w.patches) for w in again.wheels] == [
            (w.steps, w.patches) for w in plan.wheels
        ]
        routes |= {wheel.route for wheel in plan.wheels}
    assert routes == ROUTES.keys() - {"conda"}  # test_conda_route.py builds from a lock.


def test_a_saved_plan_gives_the_same_bytes_after_a_newer_release(demo, tmp_path):
    demo.release("1.0")
    demo.engine("1.5")
    demo.patch()
    demo.recipe('versions = "==1.5"\noverride = true')
    first = demo_run(demo, tmp_path / "first")
    plan = first.plan(PLATFORM)
    demo.release("2.0")
    second = demo_run(demo, tmp_path / "second")

    assert second.build(second.read(saved(plan))) == first.build(plan)


def test_a_patch_that_has_changed_is_refused(demo, tmp_path):
    demo.release("1.0")
    demo.patch()
    text = saved(demo_run(demo, tmp_path).plan(PLATFORM))
    demo.patch(diff=DIFF.replace("42", "43"))

    with pytest.raises(BadInput, match="The patch answer has changed"):
        demo_run(demo, tmp_path).read(text)


def test_the_credentials_of_an_index_are_not_saved(demo, tmp_path):
    demo.release("1.0")
    run = demo_run(demo, tmp_path, demo.server.index.replace("//", "//me:hunter2@"))
    plan = run.plan(PLATFORM)

    assert "hunter2" not in saved(plan)
    assert run.build(run.read(saved(plan))) == run.build(plan)


@pytest.fixture
def private_options(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "annas-laptop")
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    (checkout / "WORKSPACE").touch()
    return SourceOptions(
        folder=checkout,
        cpu_baseline="native",
        gpu_architectures=("sm_86",),
        bazel_options=("--remote_header=key=hunter2", "--copt=-I/home/anna/include"),
        bazel=Path("/home/anna/bazel"),
        output_root=tmp_path,
        remote_cache="https://anna:hunter2@cache.invalid",
    )


def test_a_source_build_saves_nothing_of_its_machine(private_options, tmp_path):
    run = Run(tmp_path / "cache", load_catalog(), source=private_options)
    plan = run.plan("win-cuda12")
    text = saved(plan)

    assert not [word for word in ("anna", "hunter2", tmp_path.name) if word in text]
    assert describe(run.read(text)) == describe(plan)
    assert run.read(text).recipe == plan.recipe


def test_a_source_build_says_how_it_differs_from_its_saved_plan(
    private_options, tmp_path, monkeypatch
):
    text = saved(Run(tmp_path / "cache", load_catalog(), source=private_options).plan("win-cuda12"))
    (private_options.folder / "WORKSPACE").write_text("# Changed")
    monkeypatch.setattr(platform, "node", lambda: "another")
    run = Run(tmp_path / "cache", load_catalog(), source=replace(private_options, bazel_options=()))

    with pytest.raises(BadInput, match=": --bazel-option, the machine, the source of jax"):
        run.build(run.read(text))
