"""The route's own steps and failures, with a shell script as a stand-in for Bazel."""

import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from tests.helpers.commands import current_cache
from tests.helpers.miniature import HELPER, flag_diff, git
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def stand_in(tmp_path):
    def make(body, version="6.5.0"):
        path = tmp_path / "stand in" / "bazel"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo bazel {version}\n{body}\n')
        path.chmod(0o755)
        return path

    return make


@pytest.fixture
def emitting(stand_in, tmp_path):
    """A Bazel that succeeds, and leaves this wheel where era E's script looks."""

    def make(version="0.7.2", tag="py3-none-linux_x86_64", files=None):
        (tmp_path / "emitted").mkdir(exist_ok=True)
        wheel = make_wheel(tmp_path / "emitted", "jaxlib", version, tag=tag, files=files or {})
        dist = "bazel-bin/jaxlib/tools/dist"
        return stand_in(f"mkdir -p {dist} && cp {wheel} {dist}")

    return make


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("0.7.2.dev20260101", "py3-none-linux_x86_64"),
        ("0.7.2", "cp38-cp38-linux_x86_64"),
        ("0.7.2", "py3-none-win_amd64"),
    ],
)
def test_a_wheel_other_than_the_planned_one_fails_the_build(
    version, tag, miniature, emitting, jaxbuild
):
    result = jaxbuild(*miniature("E").recipe(), "--bazel", emitting(version, tag))

    assert result.code == 4
    assert f"made jaxlib-{version}-{tag}.whl" in result.err
    assert "for jaxlib 0.7.2" in result.err


def test_a_build_that_succeeds_with_no_wheel_never_gets_an_earlier_one(
    miniature, emitting, stand_in, jaxbuild
):
    arguments = miniature("E").recipe()
    assert jaxbuild(*arguments, "--bazel", emitting()).code == 1  # It has no binary to audit.

    result = jaxbuild(*arguments, "--bazel", stand_in("true"))

    assert result.code == 4 and "made no wheel" in result.err


def test_a_wheels_own_patches_apply_once_it_is_built(miniature, emitting, jaxbuild, fetcher):
    mini = miniature("E")
    mini.patch(
        "mine", "jaxlib", "--- a/jaxlib/a.py\n+++ b/jaxlib/a.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"
    )
    bazel = emitting(files={"jaxlib/a.py": "a = 1\n"})

    (record,) = jaxbuild(*mini.recipe(), "--bazel", bazel, "--json").json["wheels"]

    with zipfile.ZipFile(current_cache().find(record["sha256"], record["file"])) as wheel:
        assert wheel.read("jaxlib/a.py").startswith(b"a = 2\n")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("echo 'Server terminated abruptly (error code: 14)' >&2; exit 37", "memory"),
        ("kill -9 $$", "memory"),
        ("echo 'ERROR: writing x failed: (No space left on device)' >&2; exit 1", "disk"),
        ("echo 'ERROR: Executing genrule //a:b failed: (Illegal instruction)' >&2; exit 1", "AVX"),
    ],
)
def test_a_known_failure_gets_its_likely_cause_and_the_cache_is_kept(
    body, words, miniature, stand_in, jaxbuild, tmp_path
):
    working = (
        'for word; do case "$word" in --output_base=*) mkdir -p "${word#*=}/done";; esac; done'
    )

    result = jaxbuild(*miniature("E").recipe(), "--bazel", stand_in(f"{working}\n{body}"), "--json")

    error = result.json["error"]
    assert result.code == 4 and words in error["message"] + error["remedy"]
    (place,) = (tmp_path / "root").iterdir()
    assert (place / "o/done").is_dir() and str(place / "build.log") in error["remedy"]


def test_an_unknown_failure_shows_its_first_error_and_guesses_nothing(
    miniature, stand_in, jaxbuild
):
    bazel = stand_in("echo 'ERROR: the first'; echo 'ERROR: the second'; exit 1")

    message = jaxbuild(*miniature("E").recipe(), "--bazel", bazel, "--json").json["error"][
        "message"
    ]

    assert "does not recognize the cause" in message
    assert "ERROR: the first" in message and "second" not in message


def test_an_archive_that_was_packed_afresh_fails_with_both_hashes_and_a_commit_mends_it(
    miniature, emitting, jaxbuild, fetcher
):
    mini = miniature("E")
    origin = mini.as_archive()
    mini.serve(mini.tree, "jax-source", "mini/jax/archive/source.tar.gz", level=1)

    result = jaxbuild(*mini.recipe(origin=origin), "--bazel", emitting())

    assert result.code == 4
    assert origin["sha256"] in result.err and origin["url"] in result.err and "commit" in result.err
    assert not list(current_cache().root.glob("files/*/*"))
    assert not list(current_cache().root.glob("partial/*"))
    report = jaxbuild(*mini.recipe(origin=mini.as_commit()), "--bazel", emitting(), "--json").json
    assert report["wheels"][0]["sha256"]


def test_a_commit_comes_as_it_was_committed_and_then_needs_no_network(
    miniature, stand_in, jaxbuild, server, tmp_path, monkeypatch
):
    mini = miniature("E")
    mini.write(".gitattributes", "jaxlib/* export-ignore\n* text eol=crlf\n")
    origin = mini.as_commit() | {"git": mini.tree.as_uri()}
    mini.write("jaxlib/kernel.c", "later")
    git(mini.tree, "commit", "--quiet", "--all", "--message=Later")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another"))
    arguments = [*mini.recipe(origin=origin), "--bazel", stand_in("cat jaxlib/kernel.c; exit 1")]

    for more in ([], ["--offline"]):
        assert jaxbuild(*arguments, *more).code == 4
        (kernel,) = (tmp_path / "root").glob("*/src/jaxlib/kernel.c")
        assert kernel.read_bytes() == b"int NAME(void) { return 1; }\n"
        shutil.rmtree(mini.tree, ignore_errors=True)


def test_a_commit_that_was_damaged_in_the_cache_is_fetched_again(
    miniature, stand_in, jaxbuild, fetcher
):
    mini = miniature("E")
    origin = mini.as_commit() | {"git": mini.tree.as_uri()}
    arguments = [*mini.recipe(origin=origin), "--bazel", stand_in("echo ERROR: reached; exit 1")]
    jaxbuild(*arguments)
    (archive,) = current_cache().root.rglob("*.tar.gz")
    archive.write_bytes(archive.read_bytes()[:-100])
    assert "reached" in jaxbuild(*arguments).err


def test_a_commit_that_is_not_there_is_named(miniature, stand_in, jaxbuild):
    mini = miniature("E")
    origin = mini.as_commit() | {"commit": "1" * 40}

    result = jaxbuild(*mini.recipe(origin=origin), "--bazel", stand_in("true"))

    assert result.code == 4 and f"Cannot fetch commit {'1' * 40}" in result.err


@pytest.mark.parametrize("era", "ABCDEF")
def test_each_eras_pin_is_fetched_patched_and_put_in_its_place(
    era, miniature, stand_in, jaxbuild, tmp_path
):
    mini = miniature(era)
    mini.patch("mine", f"source:{mini.dependency}", flag_diff("UsersPatch"))

    assert "made no wheel" in jaxbuild(*mini.recipe(), "--bazel", stand_in("true")).err

    (place,) = (tmp_path / "root").iterdir()
    helper = (place / "r" / mini.dependency / HELPER).read_text()
    assert "UsersPatch() { return 1; }" in helper
    assert ("UpstreamsPatch() { return 1; }" in helper) == (era in "EF")
    override = f"--override_repository={mini.dependency}={place}/r/{mini.dependency}"
    assert override in (place / "src/.jaxbuild.bazelrc").read_text()


def test_a_changed_patch_is_applied_to_a_fresh_dependency(miniature, stand_in, jaxbuild, tmp_path):
    mini = miniature("D")
    for function in ("UsersPatch", "UpstreamsPatch"):
        mini.patch("mine", "source:xla", flag_diff(function))
        jaxbuild(*mini.recipe(), "--bazel", stand_in("true"))

    helper = next((tmp_path / "root").glob(f"*/r/xla/{HELPER}")).read_text()
    assert "UsersPatch() { return 0; }" in helper and "UpstreamsPatch() { return 1; }" in helper


def test_a_fork_takes_the_pins_place_and_is_patched(miniature, stand_in, jaxbuild, tmp_path):
    mini = miniature("E")
    fork = mini.folder / "fork"
    (fork / HELPER).parent.mkdir(parents=True)
    (fork / HELPER).write_text("int UsersPatch() { return 0; }\n")
    for command in ("init --quiet", "add --all", "commit --quiet --message=Fork"):
        git(fork, *command.split())
    mini.patch("mine", "source:xla", flag_diff("UsersPatch"))
    repositories = {"xla": {"git": fork.as_uri(), "commit": git(fork, "rev-parse", "HEAD")}}

    jaxbuild(*mini.recipe(repositories=repositories), "--bazel", stand_in("true"))

    (xla,) = (tmp_path / "root").glob("*/r/xla")
    assert (xla / HELPER).read_text().startswith("int UsersPatch() { return 1; }\n")
    assert (xla / "WORKSPACE").is_file()


@pytest.mark.parametrize(
    ("target", "function", "words"),
    [
        ("source:lxa", "UsersPatch", "source:lxa"),
        ("source:xla", "Absent", "does not fit"),
        ("source:xla", "UpstreamsPatch", "obsolete"),
    ],
)
def test_a_source_patch_that_does_nothing_stops_the_build_before_bazel(
    target, function, words, miniature, stand_in, jaxbuild, tmp_path
):
    mini = miniature("E")
    mini.patch("mine", target, flag_diff(function))

    result = jaxbuild(*mini.recipe(), "--bazel", stand_in(f"touch {tmp_path}/ran"))

    assert result.code == 2 and words in result.err and not (tmp_path / "ran").exists()


def test_an_old_or_absent_bazel_is_reported_and_never_passed_over(miniature, stand_in, jaxbuild):
    arguments = miniature("E").recipe()

    old = jaxbuild(*arguments, "--bazel", stand_in("true", version="4.2.1"))
    broken = jaxbuild(*arguments, "--bazel", stand_in("true", version="is broken"))
    absent = jaxbuild(*arguments, "--bazel", "no-such-bazel")
    other = jaxbuild(*arguments, "--bazel", stand_in("true", version="7.4.1"))

    assert (old.code, broken.code, absent.code) == (3, 3, 3)
    assert "at least 5.1.1" in old.err and "is broken" in broken.err
    assert "warning: This is Bazel 7.4.1" in other.err


def test_a_bazelisk_under_another_name_is_given_the_version_and_the_mirror(
    miniature, stand_in, server, jaxbuild
):
    bazel = stand_in('echo "ERROR: $USE_BAZEL_VERSION $BAZELISK_BASE_URL."; exit 1')

    result = jaxbuild(*miniature("E").recipe(bazel="6.4.0"), "--bazel", bazel)

    assert f"ERROR: 6.4.0 {server.url}/bazelbuild/bazel/releases/download." in result.err


def test_bazel_and_bazelisk_are_fetched_only_against_a_hash(
    miniature, stand_in, server, jaxbuild, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    mini = miniature("E")
    release = server.root / "bazelbuild/bazelisk/releases/download/v1.28.1"
    release.mkdir(parents=True)
    (release / "bazelisk-linux-amd64").write_text("not bazelisk")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to("/bin/sh")

    tampered = jaxbuild(*mini.recipe())
    shutil.copy(stand_in("true"), tmp_path / "bin/bazelisk")
    unknown = jaxbuild(*mini.recipe())
    mini.publish_bazel(stand_in("true"))
    next(server.root.glob("bazelbuild/bazel/**/bazel-6*")).write_text("not Bazel")
    wrong = jaxbuild(*mini.recipe())

    assert tampered.code == 4 and "bazelisk-linux-amd64 has the sha256" in tampered.err
    assert unknown.code == 3 and "BAZELISK_VERIFY_SHA256" in unknown.err
    assert wrong.code == 4 and "bazel-6.5.0-linux-x86_64 has the sha256" in wrong.err


def test_all_that_the_machine_lacks_is_said_before_any_download(miniature, server, jaxbuild):
    needs = {"hosts": ["linux-x86_64"], "disk_gb": 1e9, "memory_gb": 1e9}

    result = jaxbuild(*miniature("E").recipe(machine=needs))

    assert result.code == 3 and "disk:" in result.err and "memory:" in result.err
    assert not server.requests


def test_the_jobs_are_sized_to_the_memory(miniature, stand_in, jaxbuild):
    needs = {"disk_gb": 0, "memory_gb": 0, "memory_per_job_gb": 1e6}
    bazel = stand_in('echo "ERROR: $(grep -e --jobs .jaxbuild.bazelrc)"; exit 1')

    assert (
        "ERROR: build --jobs=1\n"
        in jaxbuild(*miniature("E").recipe(machine=needs), "--bazel", bazel).err
    )


def test_a_long_output_root_for_windows_is_warned_of_before_building(miniature, stand_in, jaxbuild):
    arguments = [*miniature("E").recipe("win-mini-cpu"), "--bazel", stand_in("true")]

    result = jaxbuild(*arguments, "--output-root", "d" * 120)

    assert result.err.index("limit of 260") < result.err.index("Building jaxlib")


@pytest.mark.parametrize("root", ["$(id)", "two words", "a;b", "josé"])
def test_an_output_root_that_bazel_cannot_use_is_refused(root, miniature, stand_in, jaxbuild):
    arguments = [*miniature("D").recipe(), "--bazel", stand_in("true")]

    result = jaxbuild(*arguments, "--output-root", root)

    assert result.code == 2 and "--output-root" in result.err


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_cancelled_job_or_a_closed_terminal_leaves_no_process_and_no_secret(
    name, miniature, stand_in, tmp_path
):
    number = getattr(signal, name)
    bazel = stand_in(f"touch {tmp_path}/started; while :; do sleep 1; done")
    arguments = [*miniature("E").recipe(), "--bazel", bazel]
    arguments += [
        "--remote-cache=http://me:s3cr3t@127.0.0.1:9",
        "--bazel-option=--bes_header=k=s3cr3t",
    ]
    command = [sys.executable, "-m", "jaxbuild", *arguments]

    def secrets():
        files = (path for path in (tmp_path / "root").rglob("*") if path.is_file())
        return sorted(path.name for path in files if b"s3cr3t" in path.read_bytes())

    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        while not (tmp_path / "started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        during = secrets()
        process.send_signal(number)

    assert (process.returncode, during, secrets()) == (130, [".jaxbuild.bazelrc", "netrc"], [])


def test_with_no_hash_for_bazelversion_the_scripts_own_bazel_is_used(
    miniature, stand_in, jaxbuild, tmp_path, monkeypatch
):
    bazelisk = stand_in('echo "ERROR: $USE_BAZEL_VERSION"; exit 1')
    monkeypatch.setenv(
        "PATH", str(bazelisk.rename(bazelisk.with_name("bazelisk")).parent) + ":/bin"
    )
    mini = miniature("E")
    mini.publish_bazel(stand_in("true"))
    mini.write(".bazelversion", "6.6.0")

    result = jaxbuild(*mini.recipe())
    monkeypatch.setenv("USE_BAZEL_VERSION", "6.4.0")
    chosen = jaxbuild(*mini.recipe())

    assert "uses Bazel 6.5.0" in result.err
    assert re.search(r"ERROR: \S+/bazel-6.5.0-linux-x86_64", result.err)
    assert chosen.code == 3 and "sha256 of bazel-6.4.0-linux-x86_64" in chosen.err
