import pytest

from tests.helpers.machines import Drive


@pytest.fixture
def drive(tmp_path):
    return Drive(tmp_path / "disque système")
