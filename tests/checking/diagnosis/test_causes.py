import re
import textwrap

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.tools.known_failures import PIP, Diagnosis, Examined, diagnose_log, load_failures
from jaxbuild.tools.logs import Log
from tests.checking.diagnosis.samples import (
    ACTION,
    DIRENT,
    KNOWN,
    MIRROR_404,
    START,
    SUCCEEDED,
    WHOLE_LOGS,
    failed,
    traceback,
)

UNKNOWN = "a.cc:3:1: error: expected ';' before '}' token"


@pytest.mark.parametrize(("name", "line"), KNOWN)
def test_a_known_failure_is_named_with_its_remedy(explain, name, line):
    found, failure = explain(failed(ACTION, line)), load_failures()[name]
    assert (found.name, found.source) == (name, failure.source)
    assert not re.search(r"\{\w+\}", found.cause + found.remedy)
    assert found.line == line
    assert explain(line).name == name


@pytest.mark.parametrize(("name", "log"), WHOLE_LOGS)
def test_a_failure_is_told_from_its_context(explain, name, log):
    assert explain(log).name == name


def test_every_failure_has_a_sample():
    in_logs = {name for name, failure in load_failures().items() if failure.phrases}
    assert {name for name, _ in KNOWN + WHOLE_LOGS} == in_logs


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("old-upb", "-Wno-gnu-offsetof-extensions"),
        ("local-cuda-layout", "LOCAL_CUDA_PATH"),
        ("local-cudnn-layout", "LOCAL_CUDNN_PATH"),
        ("cusparse-not-loaded", "unset LD_LIBRARY_PATH"),
        ("jaxlib-too-new", "`pip install jax==0.4.30`"),
        ("jaxlib-too-old", "`pip install jaxlib==0.4.27`"),
        ("plugin-version", "`pip install jax_cuda12_plugin==0.7.1`"),
        ("unknown-xla-flag", "Take --xla_gone out"),
    ],
)
def test_the_remedy_names_what_to_change(explain, name, words):
    assert words in explain(dict(KNOWN)[name]).remedy


@pytest.mark.parametrize(
    ("name", "word", "forged"),
    [
        ("plugin-version", "jax_cuda12_plugin", "strangers_project"),
        ("plugin-version", "jax_cuda12_plugin", "-rnotes.txt"),
        ("jaxlib-too-old", "0.4.27", "unknown"),
    ],
)
def test_a_log_cannot_choose_what_a_remedy_installs(explain, name, word, forged):
    assert explain(dict(KNOWN)[name].replace(word, forged)).remedy is None


def test_a_remedy_leaves_out_the_label_of_a_build(explain):
    line = dict(KNOWN)["jaxlib-too-new"].replace("0.4.30", "0.4.30+cuda12.cudnn89")
    assert "`pip install jax==0.4.30`" in explain(line).remedy


def test_an_x86_python_on_a_mac_is_not_sent_to_a_linux_build(explain):
    remedy = explain(dict(WHOLE_LOGS)["rosetta"]).remedy
    assert "arm64 Python" in remedy
    assert "noavx" not in remedy


@pytest.mark.parametrize(
    "frame",
    [
        '  File "/venv/lib/python3.11/site-packages/{}", line 3, in <module>',
        '  File "C:\\My Venv\\Lib\\site-packages\\{}", line 3, in <module>',
        "File ~/venv/lib/python3.11/site-packages/{}:3, in getattr(name)",
        "[/usr/lib/python3/dist-packages/{}](https://localhost:8080/#) in <module>",
        "venv/lib/python3.11/site-packages/{}:3: in <module>",
        "│ /venv/lib/python3.11/site-packages/{}:3 in <module>   │",
    ],
)
def test_the_package_at_fault_is_read_from_the_traceback(explain, frame):
    files = ("flax/core.py", "chex/types.py", "jax/_src/deprecations.py")
    error = "AttributeError: module 'jax.random' has no attribute 'KeyArray'"
    found = explain("\n".join([*map(frame.format, files), error]))
    assert found.cause.startswith("chex uses `jax.random.KeyArray`")
    assert "--upgrade chex`" in found.remedy


@pytest.mark.parametrize(
    ("error", "bounds"),
    [
        ("AttributeError: jax.tree_map was removed in JAX v0.6.0", "<0.6.0"),
        ("AttributeError: module 'jax.dtypes' has no attribute 'prng_key'", ">=0.4.14"),
        ("ImportError: cannot import name 'KeyArray' from 'jax.random'", "<0.4.24,>=0.2.21"),
        ("ModuleNotFoundError: No module named 'jax.linear_util'", "<0.4.24"),
        ("AttributeError: Unrecognized config option: jax_num_cpu_devices", ">=0.5.0"),
    ],
)
def test_a_name_that_jax_lacks_gets_the_releases_that_have_it(explain, error, bounds):
    assert f'`pip install "jax[cpu]{bounds}"' in explain(error).remedy


def test_a_command_for_an_old_jax_has_the_limits_that_it_needs():
    log = Log.of("ImportError: cannot import name 'KeyArray' from 'jax.random'")
    remedy = diagnose_log(log, load_catalog().patches.values()).remedy
    assert {'"numpy<2"', '"scipy<1.13"'} <= set(remedy.split("`")[1].split())


@pytest.mark.parametrize(
    ("file", "project"),
    [("orbax/checkpoint/a.py", "orbax-checkpoint"), ("orbax/other/a.py", None), ("cv2/a.py", None)],
)
def test_a_folder_is_not_taken_for_the_name_of_a_project(explain, file, project):
    found = explain(traceback("ValueError: numpy.dtype size changed", file))
    assert found.project == project
    assert re.findall(r"--upgrade ([\w-]+)", found.remedy) == ([project] if project else [])


def test_a_fall_back_to_the_cpu_does_not_explain_another_error(explain):
    log = dict(WHOLE_LOGS)["cpu-only"] + traceback("KeyError: 'loss'", "flax/core.py")
    assert explain(log) == Diagnosis(first_error="KeyError: 'loss'", package="flax")


def test_source_code_in_a_traceback_is_not_its_error(explain):
    log = "     53 except ModuleNotFoundError:\n" + traceback("KeyError: 1")
    assert explain(log).first_error == "KeyError: 1"


def test_an_unknown_failure_shows_its_first_error_and_guesses_nothing(explain):
    found = explain(failed(ACTION, UNKNOWN, "a.cc:9:1: error: a later one"))
    assert found == Diagnosis(first_error=f"{ACTION}\n{UNKNOWN}")


@pytest.mark.parametrize(
    "line",
    [
        "a.cc(1): fatal error C1083: Cannot open include file: 'zlib.h': No such file or directory",
        "a.dll : fatal error LNK1120: 3 unresolved externals",
        "a.obj : error LNK2019: unresolved external symbol deflate",
        "pjit.cc(12): error C2059: syntax error: '#'",
        "ERROR: digest 9fc1060a2c2026 does not match",
        "ModuleNotFoundError: No module named 'numpy'",
        "ModuleNotFoundError: No module named 'jaxopt'",
        "AttributeError: module 'jaxtyping' has no attribute 'Array'",
    ],
)
def test_a_near_miss_is_not_taken_for_a_known_failure(explain, line):
    assert explain(failed(line)) == Diagnosis(first_error=line)


@pytest.mark.parametrize(
    "remark",
    [
        MIRROR_404,
        "WARNING: Download from https://a.example/b failed: Checksum was 1f but wanted 2e",
        "WARNING: Disk cache: error: No space left on device",
        "DEBUG: rules.bzl:5:10: this feature requires Bazel 7",
        "C:/jb/a.cc(5): warning C4996: error: STL1000: is deprecated",
        "a.cc:5:1: note: Illegal instruction",
        '   12 |   LOG("error: DLL load failed");',
    ],
)
def test_a_warning_is_neither_the_cause_nor_the_first_error(explain, remark):
    assert explain(failed(remark, UNKNOWN)) == Diagnosis(first_error=UNKNOWN)


def test_a_successful_build_has_no_cause(explain):
    log = START + "error: retrying: No space left on device\n" + SUCCEEDED
    assert explain(log) == Diagnosis(succeeded=True)


def test_a_failure_after_bazels_success_is_found(explain):
    found = explain(START + SUCCEEDED + "ValueError: underlying buffer has been detached\n")
    assert (found.name, found.succeeded) == ("old-setuptools", False)


def test_of_several_builds_the_last_is_diagnosed(explain):
    first = failed(ACTION, DIRENT)
    assert explain(first + START + SUCCEEDED).succeeded
    assert explain(first + failed(UNKNOWN)) == Diagnosis(first_error=UNKNOWN)


def test_the_first_cause_wins_over_its_consequences(explain):
    log = failed("gcc: error: No space left on device", "Server terminated abruptly", DIRENT)
    assert explain(log).name == "disk-full"


def test_a_log_with_no_known_error_is_neither_a_success_nor_a_failure(explain):
    assert explain("") == Diagnosis()
    assert explain("Step 1\nKilled 3 workers") == Diagnosis(last_lines="Step 1\nKilled 3 workers")


def test_what_follows_a_successful_build_may_be_a_failure_of_any_form(explain):
    found = explain(START + SUCCEEDED + "the wheel went up in smoke\n")
    assert not found.succeeded
    assert found.last_lines.endswith("up in smoke")


@pytest.mark.parametrize(
    "line",
    [
        "Killed",
        "Aborted (core dumped)",
        "Bus error (core dumped)",
        "terminate called after throwing an instance of 'std::length_error'",
        "make[1]: *** [Makefile:12: all] Error 2",
        "//tests:linalg_test      FAILED in 3.2s",
        "FAILED tests/test_a.py::test_b - assert 1 == 2",
    ],
)
def test_the_last_words_of_a_shell_or_a_tool_are_an_error(explain, line):
    assert explain(f"{SUCCEEDED}{line}\n").first_error == line


@pytest.mark.parametrize(
    "error", ["StopIteration", "subprocess.TimeoutExpired: Command timed out", "socket.timeout"]
)
def test_an_exception_of_any_name_is_an_error(explain, error):
    found = explain(SUCCEEDED + traceback(f"    Key: TypeAlias = make()\n{error}", "chex/a.py"))
    assert found == Diagnosis(first_error=error, package="chex")


def test_the_error_of_a_tool_that_wraps_a_build_is_followed_by_the_builds_own(explain):
    wrapper = "error: builder for '/nix/store/a-jaxlib.drv' failed with exit code 1;"
    found = explain(f"{wrapper}\n       last 10 log lines:\n       > {UNKNOWN}\n")
    assert found.first_error == f"{wrapper}\n{UNKNOWN}"


@pytest.mark.parametrize("width", range(30, 100, 7))
def test_a_path_that_rich_has_broken_still_names_its_package(explain, width):
    place = (
        "/home/me/.venv/lib/python3.11/site-packages/some_package/internal/backend/ops.py:68 in f"
    )
    rows = [
        f"│ {row:<{width}} │"
        for row in (*textwrap.wrap(place, width, break_on_hyphens=False), "", "❱ 68 │ f()")
    ]
    assert explain("\n".join([*rows, "KeyError: 1"])).package == "some_package"


def test_credentials_are_not_quoted(explain):
    line = "ERROR: Error downloading [https://me:hunter2@a.example/b.zip?token=hunter2] to c"
    found = explain(failed(line))
    assert "a.example/b.zip" in found.line
    assert "hunter2" not in repr(found)


def test_one_range_of_a_patch_is_not_given_as_its_whole_range():
    found = diagnose_log(Log.of("jax 0.4.13 refuses jaxlib"), load_catalog().patches.values())
    assert (found.name, "0.3.5" in found.cause) == ("source-set-pins", False)


@pytest.mark.parametrize(("name", "text"), KNOWN + WHOLE_LOGS)
def test_an_examined_environment_gets_a_whole_remedy_that_does_not_lead_back(name, text):
    remedy = diagnose_log(Log.of(text), examined=Examined(PIP)).remedy
    assert "smoke --env" not in remedy
    assert not remedy.endswith((",", " or", " run"))
    assert (
        diagnose_log(Log.of(text)).remedy == f"{remedy} {load_failures()[name].for_a_log}".strip()
    )
