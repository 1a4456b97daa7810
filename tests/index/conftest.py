import pytest


@pytest.fixture
def site(tmp_path):
    return tmp_path / "the site é"


@pytest.fixture
def add(jaxbuild, site):
    return lambda *arguments: jaxbuild("index", "add", site, *arguments)
