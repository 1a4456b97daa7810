import pytest

from jaxbuild.tools.cache import code_version


def test_each_folder_and_file_counts():
    places = [("target",), ("target", "support"), ("target", "support/errors.py")]
    assert len({code_version(*each) for each in places}) == len(places)


def test_a_place_without_code_is_an_error():
    with pytest.raises(ValueError, match="nowhere"):
        code_version("target", "nowhere")
