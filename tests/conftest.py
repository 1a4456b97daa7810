import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from jaxbuild.support.progress import Progress
from jaxbuild.tools.cache import Cache
from jaxbuild.tools.context import open_context
from tests.helpers.commands import run_jaxbuild
from tests.helpers.demo import Demo
from tests.helpers.servers import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)

NOWHERE = "http://127.0.0.1:9/"
# Real downloads are kept between tests and between runs.
SHARED_CACHE = Path(os.environ.get("JAXBUILD_CACHE") or Cache.locate({}).root.parent / "tests")
SLOW_TIERS = {
    "registry": "tests that download real wheels and tools, except for one real set",
    "needs": "tests that need Wine, QEMU, Chromium, a compiler or another system tool",
    "slow": "tests that start many processes or make many environments",
    "optin": "tests that take minutes each; add --optin to run them",
    "libtpu": "tests that download libtpu, which some package mirrors refuse; add --libtpu",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tiers")
    parser.addoption("--optin", action="store_true", help="also run the very slow tests")
    parser.addoption("--libtpu", action="store_true", help="also run the tests that need libtpu")
    parser.addoption("--cov-only-quick", action="store_true", help="do not measure the slow tiers")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        left_out = {item for item in items if _is_in_a_slow_tier(item)}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]
    if config.getoption("--cov-only-quick"):
        for item in items:
            if _is_in_a_slow_tier(item):
                item.add_marker(pytest.mark.no_cover)


def _is_in_a_slow_tier(item):
    marks = {mark.name for mark in item.iter_markers()}
    return "quick" not in marks and bool(marks & SLOW_TIERS.keys())


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--quick"):
        terminalreporter.section("tiers that were left out")
        for mark, meaning in SLOW_TIERS.items():
            terminalreporter.line(f"{mark}: {meaning}")
        terminalreporter.line("`python scripts/check.py --all` runs all but the last two.")


def pytest_runtest_setup(item):
    for tier in ("optin", "libtpu"):
        if item.get_closest_marker(tier) and not item.config.getoption(f"--{tier}"):
            pytest.skip(SLOW_TIERS[tier])
    for marker in item.iter_markers("needs"):
        for tool in marker.args:
            if not shutil.which(tool):
                give_up = pytest.fail if os.environ.get("CI") else pytest.skip
                give_up(f"{tool} tier: {tool} is not installed")


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path_factory, monkeypatch):
    """A test reaches only loopback, and with the `registry` mark the package registries too."""
    monkeypatch.setenv("JAXBUILD_NIGHTLY_INDEX", NOWHERE)
    monkeypatch.setenv("JAXBUILD_FAILURES", str(tmp_path_factory.mktemp("failures")))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    if request.node.get_closest_marker("registry"):
        monkeypatch.setenv("JAXBUILD_CACHE", str(SHARED_CACHE))
        elsewhere = ("github.com", "api.github.com", "pip.repos.neuron.amazonaws.com")
        elsewhere += ("storage.googleapis.com", "whls.blob.core.windows.net")
        mirrors = " ".join(f"https://{host}/={NOWHERE}" for host in elsewhere)
        monkeypatch.setenv("JAXBUILD_MIRRORS", mirrors)
        return
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", NOWHERE)
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("JAXBUILD_MIRRORS", f"https://={NOWHERE}")
    monkeypatch.setenv("JAXBUILD_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def context(_isolated):
    with open_context(Progress(), None, (), offline=False) as context:
        yield context


@pytest.fixture
def installer(context):
    return context.installer


@pytest.fixture
def fetcher(context):
    return context.fetcher


@pytest.fixture
def jaxbuild(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, from the test's own folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_jaxbuild(capsys, *arguments)


@pytest.fixture
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("served")) as server:
        yield server


@pytest.fixture
def demo(server, tmp_path, jaxbuild):
    return Demo(server, tmp_path, jaxbuild)
