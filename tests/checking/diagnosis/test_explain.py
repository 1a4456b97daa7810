import io

import pytest

from tests.checking.diagnosis.samples import ACTION, DIRENT, START, SUCCEEDED, failed, traceback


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
    assert "does not recognize this failure" in jaxbuild("explain", path).out


def test_it_tells_a_success_from_a_log_with_no_error(jaxbuild, log):
    assert "succeeded" in jaxbuild("explain", log(START + SUCCEEDED)).out
    assert "cannot tell" in jaxbuild("explain", log(START)).out


def test_it_reads_standard_input(jaxbuild, monkeypatch):
    piped = io.BytesIO(failed(DIRENT).encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    assert jaxbuild("explain", "-", "--json").json["name"] == "posix-header"


@pytest.mark.parametrize("path", ["missing.log", "."])
def test_what_is_not_a_file_is_bad_input(jaxbuild, path):
    result = jaxbuild("explain", path, "--json")
    assert result.code == result.json["error"]["code"] == 2
    assert f"Cannot read {path}" in result.err


@pytest.mark.parametrize(
    ("text", "name", "command"),
    [
        (traceback("AttributeError: _ARRAY_API not found"), "numpy-bound", 'pip install "numpy<2"'),
        (
            traceback("AttributeError: module 'scipy.linalg' has no\nattribute 'tril'", "jax/a.py"),
            "scipy-bound",
            'pip install "scipy<1.13"',
        ),
        (
            "XlaRuntimeError: INVALID_ARGUMENT: Failed to serialize StableHLO",
            "tpu-unit-attributes",
            "jaxbuild wheel --jax VERSION --platform linux-tpu",
        ),
        ("ValueError: m (2) must be >= 3", "cusparse-gtsv", "jaxbuild wheel"),
        (
            "ValueError: DenseElementsAttr could not be constructed from the given buffer.",
            "int64-arange",
            "--platform win-cpu",
        ),
    ],
)
def test_the_signature_of_a_patch_is_a_rule(jaxbuild, log, text, name, command):
    found = jaxbuild("explain", log(text), "--json").json
    assert found["name"] == name
    assert command in found["remedy"]


def test_a_patch_is_not_offered_when_another_package_fails_in_the_same_words(jaxbuild, log):
    errors = "AttributeError: _ARRAY_API not found\nImportError: numpy.core.umath failed to import"
    text = traceback(errors, "jaxlib/xla_client.py", "ml_dtypes/__init__.py")
    found = jaxbuild("explain", log(text), "--json").json
    assert (found["name"], found["package"]) == ("built-for-numpy-1", "ml_dtypes")
    assert "--upgrade ml_dtypes" in found["remedy"]


def test_a_users_patch_is_a_rule_too(jaxbuild, log, tmp_path):
    (folder := tmp_path / "patches" / "mine").mkdir(parents=True)
    (folder / "a.py").touch()
    (folder / "patch.toml").write_text(
        """
        schema = 1
        summary = "Sums of {sets} are wrong"
        edits = [{ kind = "add", target = "jax", versions = "*", files = { "jax/a.py" = "a.py" } }]
        reproducer = { script = "a.py", signature = "bad sum: [0-9]+" }
        """
    )
    result = jaxbuild("explain", log("ValueError: bad sum: 7"), "--patches", folder.parent)
    assert "Sums of {sets} are wrong. The patch mine fixes this" in result.out
