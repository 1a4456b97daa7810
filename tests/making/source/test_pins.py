"""What a source tree pins: its dependencies, its version and its Bazel."""

import pytest

from jaxbuild.making.source import pins

SHA256 = "ab" * 32


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_a_pin_is_read_through_helpers_slices_and_both_forms_of_label(tmp_path):
    workspace = """
def repo():
    tf_http_archive(
        name = "xla",
        sha256 = XLA_SHA256,
        strip_prefix = "openxla-xla-" + XLA_COMMIT[:7],
        urls = tf_mirror_urls("https://host.invalid/tarball/{commit}".format(commit = XLA_COMMIT)),
        patch_file = [
\t    "//third_party/xla:a.patch",
            # "//third_party/xla:dropped.patch",
            "//third_party:xla/b.patch",
        ],
    )
    # http_archive(name = "xla", sha256 = "0")
"""
    revision = f'XLA_COMMIT = "0123456789"\nXLA_SHA256 = "{SHA256}"\n'
    files = {"third_party/xla/workspace.bzl": workspace, "third_party/xla/revision.bzl": revision}
    # Before Bzlmod is the default, MODULE.bazel has a pin that Bazel does not use.
    write(tmp_path, files | {"MODULE.bazel": 'archive_override(module_name = "xla", urls = ["x"])'})

    pin = pins.read_pin(tmp_path, "xla", bzlmod=False)

    assert pin.archive.urls == ("https://host.invalid/tarball/0123456789",)
    assert (pin.archive.sha256, pin.strip_prefix) == (SHA256, "openxla-xla-0123456")
    assert pin.patches == tuple(tmp_path / f"third_party/xla/{n}.patch" for n in "ab")
    assert pin.further_steps == ()


@pytest.mark.parametrize(
    ("more", "steps"),
    [('patch_cmds = ["x"]', "patch_cmds"), ("patches = FROM_ELSEWHERE", "patches")],
)
def test_steps_that_only_bazel_can_take_are_never_dropped(more, steps, tmp_path):
    write(
        tmp_path,
        {"WORKSPACE": f'http_archive(name = "a_b", url = "u", sha256 = "{SHA256}", {more})'},
    )

    assert pins.read_pin(tmp_path, "a-b", bzlmod=False).further_steps == (steps,)


@pytest.mark.parametrize("text", ['http_archive(name = "xla", url = "u")', "not Starlark (", ""])
def test_an_archive_without_a_hash_is_no_pin(text, tmp_path):
    write(tmp_path, {"WORKSPACE": text})

    assert pins.read_pin(tmp_path, "xla", bzlmod=False) is None


def test_versions_are_read_as_windows_saves_them(tmp_path):
    version = '_release_version: str | None = None\n_version = "0.7.2"\n'
    # Without symlinks, git writes a link's target as the file's text.
    write(tmp_path, {".bazelversion": "7.4.1\n", "link.py": "../v.py", "v.py": version})

    assert pins.bazel_version(tmp_path) == "7.4.1"
    assert str(pins.version_of(tmp_path, ["absent.py", "link.py", "v.py"])) == "0.7.2"
