import pytest

from tests.workflows.index.browser import chromium


@pytest.fixture
def site(tmp_path):
    return tmp_path / "the site é"


@pytest.fixture
def add(jaxbuild, site):
    return lambda *arguments: jaxbuild("index", "add", site, *arguments)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page
