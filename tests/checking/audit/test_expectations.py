import re
import tomllib
from pathlib import Path

import pytest

from jaxbuild.checking.audit.set_audit import promises_of
from jaxbuild.formats.catalog.promises import Promises


@pytest.mark.parametrize(
    ("code", "runs", "does_not"),
    [
        ("sm_70", [70, 75], [60, 80]),
        ("sm_80", [80, 86, 89], [75, 87, 90]),
        ("sm_87", [87], [86, 89]),
        ("sm_90a", [90], [100]),
        ("compute_80", [80, 87, 120], [75]),
        ("compute_90a", [90], [100]),
        ("compute_100f", [100, 103], [120]),
    ],
)
def test_cudas_rule_of_compatibility(code, runs, does_not):
    assert [n for n in runs + does_not if promises_of(None).runs_on(code, f"sm_{n}")] == runs


def test_another_vendors_code_runs_only_on_the_gpu_of_its_name(audit, pack):
    gpus = ["gfx90a", "gfx90c", "gfx942", "sm_90"]
    assert [gpu for gpu in gpus if promises_of(None).runs_on("gfx90a", gpu)] == ["gfx90a"]
    result = audit(pack({}), platform="linux-rocm7", gpu_architectures=["gfx942"])
    assert "promised for gfx942" in result.fault("gpu")


def test_a_known_project_needs_its_members_even_with_no_recipe(audit, pack):
    files = {"jax_plugins/xla_cuda12/__init__.py": ""}
    assert audit(pack(files, name="jax-cuda12-pjrt")).fault("members") == (
        "jax-cuda12-pjrt: it lacks jax_plugins/xla_cuda*/xla_cuda_plugin.so"
    )


def test_a_promise_holds_for_its_range_and_a_stub_is_no_binary(audit, pack):
    promise = {"platform": "linux-cpu", "versions": ">=2", "binaries": ["a/_core.*"]}
    assert audit(pack({"a/_core.pyi": ""}), **promise).failed == {}
    assert "lacks" in audit(pack({"a/_core.pyi": ""}, version="2"), **promise).fault("members")


@pytest.mark.parametrize(
    ("text", "sound"),
    [
        ('__version__ = "0.7.2"\n', True),
        ("_version = \"0.7.3\"\r\n_release_version: str = '0.7.2'\r\n", True),
        ('_version = "0.7.1"\n_release_version: str | None = None\n', False),
        ('__version__ = "0.7.2+jb.1"\n', False),
    ],
)
def test_jax_must_read_its_own_release_from_version_py(audit, pack, text, sound):
    wheel = pack({"jax/__init__.py": "", "jax/version.py": text}, name="jax", version="0.7.2+a")
    assert list(audit(wheel).failed) == ([] if sound else ["members"])


def test_a_wheel_with_no_gpu_code_keeps_no_promise_of_it(audit, pack):
    result = audit(pack({}), platform="linux-cuda12", gpu_architectures=["sm_90"])
    assert "no GPU code" in result.fault("gpu")


def test_a_tolerated_fault_is_still_reported(audit, pack):
    result = audit(pack({"a.so": ""}), platform="linux-cpu", tolerated=[r"a\.so: named as"])
    assert "a.so: named as a library, but is none, a known bug" in result.note("loading")
    assert audit(pack({"b.so": ""}), platform="linux-cpu", tolerated=[r"a\.so"]).fault("loading")


def test_the_manual_has_a_valid_example():
    page = (Path(__file__).parents[3] / "docs/writing-a-recipe.md").read_text("utf-8")
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert Promises.model_validate(example["promises"]).wheels
