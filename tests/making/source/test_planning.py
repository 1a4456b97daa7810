"""When the planner goes to source, for which wheels, and what then enters their labels."""

import runpy
import sys

import pytest

from tests.helpers.miniature import RELEASES, flag_diff
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.slow

PLUGINS = ["jax-cuda12-plugin", "jax-cuda12-pjrt"]


def diff_of(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture
def publish(server):
    """Puts a release's stand-in wheels on the loopback index, for the shipped recipes to choose."""

    def publish(version):
        make_wheel(server.files, "jax", version, {}, requires=[f"jaxlib=={version}"])
        for name in ("jaxlib", *PLUGINS):
            make_wheel(server.files, name, version, {})
        return ["--jax", version, "--index-url", server.index]

    return publish


@pytest.fixture
def plan(jaxbuild):
    def plan(*arguments):
        result = jaxbuild("wheel", *arguments, "--dry-run", "--json")
        assert result.code == 0, result.out
        return result.json

    return plan


def compiled(report):
    return [wheel["name"] for wheel in report["wheels"] if wheel["route"] == "source"]


def upstream_reads(mini, command, monkeypatch):
    """The flags, and the wheels that they ask for, as the miniature's script reads them."""
    script = runpy.run_path(str(mini.tree / "build/build.py"))
    monkeypatch.setattr(sys, "argv", command[1:])
    flags = script["parse"]()
    return flags, script["wheels_of"](flags)


@pytest.mark.parametrize(
    ("target", "path", "expected"),
    [
        ("source:xla", "xla/service/anything.cc", ["jaxlib", *PLUGINS]),
        ("source:jax", "jaxlib/gpu/sparse_kernels.cc", PLUGINS),
        ("source:jax", "jaxlib/cpu/lapack.cc", ["jaxlib"]),
    ],
)
def test_a_patch_to_compiled_code_builds_only_the_wheels_that_it_reaches(
    miniature, publish, plan, target, path, expected
):
    mini = miniature("E")
    mini.patch("mine", target, diff_of(path))

    report = plan("--platform", "linux-cuda12", *publish("0.7.2"), "--patches", mini.patches)

    assert compiled(report) == expected
    reason = f"{expected[0]} is built from source, as the patch mine changes compiled code."
    assert reason in report["notes"]
    assert all(("mine" in w["patches"]) == (w["name"] in expected) for w in report["wheels"])


def test_a_patch_to_cuda_code_compiles_nothing_for_the_cpu(miniature, publish, plan):
    mini = miniature("E")
    mini.patch("mine", "source:jax", diff_of("jaxlib/gpu/sparse_kernels.cc"))

    assert not compiled(
        plan("--platform", "linux-cpu", *publish("0.7.2"), "--patches", mini.patches)
    )


@pytest.mark.parametrize("era", "BCDEF")
@pytest.mark.parametrize("option", ["--from-source", "--gpu-arch=8.6,compute_90"])
def test_each_eras_script_is_asked_for_the_planned_cuda_wheels(
    era, option, miniature, publish, plan, monkeypatch
):
    report = plan("--platform", "linux-cuda12", *publish(RELEASES[era]), option)

    wheel = report["wheels"][-1]
    flags, parts = upstream_reads(miniature(era), wheel["command"], monkeypatch)
    everything = option == "--from-source"
    assert compiled(report) == ["jaxlib"] * everything + PLUGINS
    assert parts == ["jaxlib"] * (everything or era == "B") + ["jax-cuda-plugin", "jax-cuda-pjrt"]
    assert flags["cuda_compute_capabilities"] == (None if everything else "sm_86,compute_90")
    assert wheel["source"]["era"] == era
    assert ("cuda" in wheel["source"]["needs"]) == (era == "B")
    released = wheel["source"]["environment"] == {"JAXLIB_RELEASE": "1"}
    assert released != ("--repo_env=ML_WHEEL_TYPE=release" in flags["bazel_options"])


@pytest.mark.parametrize("platform", ["win-cuda12", "win-cuda11"])
def test_era_as_script_takes_the_windows_command(platform, miniature, plan, monkeypatch):
    command = plan("--platform", platform)["wheels"][1]["command"]

    flags, parts = upstream_reads(miniature("A"), command, monkeypatch)
    assert flags["enable_cuda"] and parts == ["jaxlib"]


@pytest.mark.parametrize(
    ("era", "flags"),
    [
        ("A", "--build_gpu_plugin"),
        ("B", "build --wheels=jaxlib"),
        ("C", "--cuda_path=x"),
        ("D", "build --enable_cuda"),
        ("E", "build --python_bin_path=x"),
        ("F", "build --noenable_nccl"),
    ],
)
def test_the_miniature_refuses_a_flag_that_its_era_lacks(era, flags, miniature, monkeypatch):
    with pytest.raises(SystemExit, match="2"):
        upstream_reads(miniature(era), ["python", "build.py", *flags.split()], monkeypatch)


def test_the_platform_without_avx_compiles_for_the_least_cpu(publish, plan):
    jaxlib = plan("--platform", "linux-noavx-cpu", "--from-source", *publish("0.7.2"))["wheels"][1]

    assert "--target_cpu_features=default" in jaxlib["command"]


def test_jetson_compiles_the_plugin_for_sm_87_beside_upstreams_jaxlib(publish, plan):
    report = plan("--platform", "linux-aarch64-jetson-cuda12", *publish("0.6.2"))

    assert compiled(report) == PLUGINS
    plugin = report["wheels"][2]
    assert {"--cuda_compute_capabilities=sm_87", "--disable_nccl"} <= set(plugin["command"])
    assert plugin["source"]["gpu_architectures"] == ["sm_87"]
    assert plugin["file"].endswith("-manylinux_2_35_aarch64.whl")


def test_a_free_threaded_python_is_named_as_upstream_names_it(publish, plan):
    arguments = ["--platform", "linux-cpu", *publish("0.7.2"), "--python", "3.13t"]

    jaxlib = plan(*arguments, "--from-source")["wheels"][1]

    assert "--python_version=3.13-ft" in jaxlib["command"]
    assert "-cp313-cp313t-" in jaxlib["file"]


def test_what_changes_the_wheel_changes_its_label_and_nothing_else_does(miniature, plan):
    mini = miniature("E")
    arguments = mini.recipe("linux-mini-cuda12")[1:]

    def label(*more):
        return plan(*arguments, *more)["wheels"][1]["version"]

    plain = label()
    for same in (
        "--remote-cache=grpc://127.0.0.1:9",
        "--remote-executor=grpc://127.0.0.1:9",
        "--bazel-option=--jobs=3",
        "--bazel=elsewhere",
        "--output-root=elsewhere",
    ):
        assert label(same) == plain, same
    others = ["--gpu-arch=sm_80", "--cpu-baseline=native", "--bazel-option=--copt=-O3"]
    labels = [plain, *map(label, others), label("--source", mini.tree)]
    mini.patch("mine", "source:xla", flag_diff("UsersPatch"))
    labels.append(label())
    mini.patch("mine", "source:xla", flag_diff("UpstreamsPatch"))
    assert len({*labels, label()}) == len(labels) + 1


def test_a_local_folder_enters_the_label_by_its_content(miniature, plan, tmp_path):
    mini = miniature("E")
    arguments = mini.recipe()[1:]

    def label(tree):
        return plan(*arguments, "--source", tree)["wheels"][0]["version"]

    first = label(mini.tree)
    moved = mini.tree.rename(tmp_path / "another name é")
    for litter in (".git/HEAD", "dist/old.whl", "venv/pyvenv.cfg", "build/__pycache__/x.pyc"):
        (moved / litter).parent.mkdir(exist_ok=True)
        (moved / litter).write_text("litter")
    (moved / "bazel-out").symlink_to(tmp_path)
    assert label(moved) == first
    (moved / "jaxlib/kernel.c").write_text("int NAME(void) { return 2; }")
    assert label(moved) != first


def test_a_checkouts_version_is_the_release_and_its_python_files_are_said_to_be_unused(
    miniature, publish, plan, jaxbuild
):
    publish("0.7.2")
    index = publish("0.6.2")[2:]
    arguments = ["--platform", "linux-cpu", *index, "--source", miniature("D").tree]

    report = plan(*arguments)
    other = jaxbuild("wheel", *arguments, "--jax", "0.7.2", "--dry-run")

    assert report["jax"] == "0.6.2"
    assert any("jax is the published 0.6.2" in note for note in report["notes"])
    assert other.code == 2 and "holds version 0.6.2" in other.err


def test_secrets_reach_no_plan(jaxbuild):
    arguments = ["wheel", "--platform", "win-cuda12", "--dry-run"]
    arguments += ["--remote-cache=https://me:s3cr3t@cache.invalid/a"]
    arguments += ["--remote-executor=grpcs://me:s3cr3t@farm.invalid"]
    arguments += ["--bazel-option=--remote_header=Authorization=Bearer s3cr3t"]
    arguments += ["--bazel-option=--repo_env=HTTPS_PROXY=http://me:s3cr3t@proxy.invalid"]

    for result in (jaxbuild(*arguments), jaxbuild(*arguments, "--json")):
        assert "--remote_cache=https://cache.invalid/a" in result.out
        assert "s3cr3t" not in result.out + result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gpu-arch", "sm_86;id"], "not a GPU architecture"),
        (["--gpu-arch", ""], "not a GPU architecture"),
        (["--bazel-option", "--a=s3cr3t\nstartup --b"], "one option on one line"),
        (["--bazel-option", "--remote_header s3cr3t"], "--name=value"),
        (["--bazel-option", "//some:target"], "one option"),
        (["--remote-cache", "cache.invalid:9"], "grpc://"),
        (["--remote-cache", "http://me:12/s3cr3t@cache.invalid"], "percent-encoded"),
        (["--remote-cache", "http://cache.invalid/?token=s3cr3t"], "no query"),
        (["--remote-cache", "grpc://me:s3cr3t%0Amachine%20x@cache.invalid"], "no spaces"),
        (["--remote-executor", "http://farm.invalid"], "grpc"),
        (["--source", "absent"], "no WORKSPACE"),
        (["--platform", "win-cpu", "--jax", "0.3.7", "--gpu-arch", "sm_80"], "no GPU code"),
    ],
)
def test_a_bad_option_is_refused_at_once(arguments, words, jaxbuild):
    result = jaxbuild("wheel", "--platform", "win-cuda12", "--dry-run", *arguments)

    assert result.code == 2 and words in result.err and "s3cr3t" not in result.err


def test_a_release_with_no_pinned_source_says_how_to_give_one(publish, jaxbuild):
    result = jaxbuild("wheel", "--platform", "linux-cpu", *publish("0.99.0"), "--from-source")

    assert result.code == 2 and "--source DIR" in result.err


def test_a_placeholder_that_nothing_fills_is_found_when_planning(miniature, jaxbuild):
    result = jaxbuild(*miniature("E").recipe(options=["--copt=-I{pyhton}"]), "--dry-run")

    assert result.code == 2 and "Did you mean 'python'?" in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="the build would start there")
@pytest.mark.parametrize(("option", "code"), [("--source", 2), ("--output-root", 3)])
def test_a_home_folder_of_no_user_is_a_path_like_any_other(jaxbuild, monkeypatch, option, code):
    assert jaxbuild("wheel", "--platform", "win-cuda12", option, "~no-such-user/x").code == code
    monkeypatch.setenv("JAXBUILD_OUTPUT_ROOT", "~no-such-user")
    assert jaxbuild("doctor", "--platform", "win-cuda12").code == 3


def test_the_remedy_for_a_bad_cache_address_survives_redaction(jaxbuild):
    result = jaxbuild("wheel", "--remote-cache", "grpc://robot:hunter2@farm:x", "--dry-run")
    assert (result.code, "hunter2" in result.err, "****" in result.err) == (2, False, False)


@pytest.mark.parametrize("place", ["era", "rule"])
def test_a_misspelt_word_in_a_condition_is_refused(place, miniature, jaxbuild):
    era = {"name": "E", "versions": "*", "arguments": {"linux !cdua": ["--enable_cuda"]}}
    source = {"eras": [era]} if place == "era" else {"rules": {"mine": {"when": "mac cdua"}}}

    result = jaxbuild(*miniature("E").recipe(**source), "--dry-run")

    assert result.code == 2 and "'cdua'" in result.err and "Did you mean 'cuda'?" in result.err


@pytest.mark.parametrize(
    ("vendor", "gpu", "refused"), [("rocm", "gfx942", "sm_86"), ("gaudi", "hl225", "8.6")]
)
def test_another_gpu_vendor_needs_only_a_recipe(vendor, gpu, refused, miniature, jaxbuild):
    arguments = {
        vendor: [f"--version={{{vendor}_major}}"],
        f"{vendor}7 gpu_architectures": ["--targets={gpu_architectures}"],
        f"{vendor}6": ["--older"],
        "cuda": ["--enable_cuda"],
    }
    command = miniature("E").recipe(
        f"linux-mini-{vendor}7",
        wheels={"jaxlib": {"published": False, "accelerator": vendor}},
        eras=[{"name": "E", "versions": "*", "arguments": arguments}],
    )

    (wheel,) = jaxbuild(*command, "--gpu-arch", gpu.upper(), "--dry-run", "--json").json["wheels"]
    other = jaxbuild(*command, "--gpu-arch", refused, "--dry-run")

    assert wheel["command"][2:] == ["--version=7", f"--targets={gpu}"]
    assert wheel["source"]["gpu_architectures"] == [gpu] and "cuda" not in wheel["source"]["needs"]
    assert other.code == 2 and f"'{refused}' is not a GPU architecture" in other.err


def test_the_key_cuda_still_marks_wheels_and_paths(miniature, plan):
    command = miniature("A").recipe(
        wheels={"jaxlib": {"published": False, "cuda": True}},
        reach=[{"repository": "jax", "paths": ["*"], "cuda": True}],
        gpu_architectures=["8.6"],
    )

    flags = plan(*command[1:])["wheels"][0]["command"]

    assert {"--enable_cuda", "--cuda_compute_capabilities=sm_86"} <= set(flags)


@pytest.mark.parametrize(
    ("release", "tag"), [("0.7.2", "linux_aarch64"), ("0.8.1", "manylinux_2_27_aarch64")]
)
def test_arm_needs_no_clang_once_bazel_brings_one(release, tag, publish, plan):
    jaxlib = plan("--platform=linux-aarch64-cpu", *publish(release), "--from-source")["wheels"][1]

    assert jaxlib["file"].endswith(f"-{tag}.whl")
    assert ("clang" in jaxlib["source"]["needs"]["programs"]) == (release == "0.7.2")


def test_a_token_in_a_recipes_option_is_not_shown(miniature, jaxbuild):
    options = ["--remote_header=Authorization=Bearer s3cr3t"]
    result = jaxbuild(*miniature("E").recipe(options=options), "--dry-run", "--json")
    assert ("--remote_header=" in result.out, "s3cr3t" in result.out) == (True, False)
