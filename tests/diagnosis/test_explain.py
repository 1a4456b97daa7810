import io

import pytest

from tests.diagnosis.samples import ACTION, DIRENT, START, SUCCEEDED, failed


@pytest.fixture
def log(tmp_path):
    def write(text):
        path = tmp_path / "journal de l'été.log"
        path.write_text(text, encoding="utf-8")
        return path

    return write


def test_it_prints_the_error_the_cause_and_the_remedy(jaxbuild, log):
    result = jaxbuild("explain", log(failed(ACTION, DIRENT)))
    assert result.code == 0
    assert result.out.count(DIRENT) == 1
    assert "dirent-shim" in result.out.partition("Remedy:")[2]


def test_cause_and_remedy_are_null_for_an_unknown_failure(jaxbuild, log):
    path = log(failed("ERROR: something new"))
    found = jaxbuild("explain", path, "--json").json
    assert (found["schema"], found["cause"], found["remedy"]) == (1, None, None)
    assert found["first_error"] == "ERROR: something new"
    assert "not a failure that jaxbuild knows" in jaxbuild("explain", path).out


def test_it_tells_a_success_from_a_log_with_no_error(jaxbuild, log):
    assert "succeeded" in jaxbuild("explain", log(START + SUCCEEDED)).out
    assert "shows no error" in jaxbuild("explain", log(START)).out


def test_it_reads_standard_input(jaxbuild, monkeypatch):
    piped = io.BytesIO(failed(DIRENT).encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert jaxbuild("explain", "-", "--json").json["name"] == "posix-header"


@pytest.mark.parametrize("path", ["missing.log", "."])
def test_what_is_not_a_file_is_bad_input(jaxbuild, path):
    result = jaxbuild("explain", path, "--json")
    assert result.code == result.json["error"]["code"] == 2
    assert f"Cannot read {path}" in result.err
