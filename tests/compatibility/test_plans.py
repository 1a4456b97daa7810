"""The dry run and wheel names of every shipped recipe change only on purpose."""

import json
from pathlib import Path

import pytest

PLANS = Path(__file__).with_name("plans")
CASES = [
    "linux-aarch64-cpu 0.7.2 3.12",
    "linux-aarch64-cuda12 0.7.2 3.12",
    "linux-aarch64-cuda13 0.8.0 3.12",
    "linux-aarch64-jetson-cuda12 0.6.2 3.10",
    "linux-aarch64-jetson-cuda12 0.7.2 3.12",
    "linux-cpu 0.4.12 3.10",
    "linux-cpu 0.4.13 3.11",
    "linux-cpu 0.10.2 3.11",
    "linux-cpu 0.4.13 3.11 --from-source",
    "linux-cuda12 0.7.2 3.11",
    "linux-cuda12 0.5.0 3.11 --from-source",
    "linux-cuda13 0.10.2 3.11",
    "linux-cuda13 0.10.2 3.11 --from-source",
    "linux-glibc217-cpu 0.6.2 3.11",
    "linux-glibc217-cpu 0.10.2 3.11",
    "linux-iree 0.10.2 3.11",
    "linux-noavx-cpu 0.10.2 3.11",
    "linux-noavx-cpu 0.10.2 3.11 --from-source",
    "linux-rocm7 0.10.2 3.11",
    pytest.param("linux-tpu 0.7.2 3.11", marks=pytest.mark.libtpu),
    "mac-arm64-cpu 0.10.2 3.11",
    "mac-arm64-cpu 0.6.2 3.11 --from-source",
    "mac-arm64-mps 0.10.2 3.11",
    "mac-x86_64-cpu 0.4.13 3.11",
    "win-cpu 0.3.7 3.10",
    "win-cpu 0.4.13 3.11",
    "win-cuda11 0.3.10 3.10",
    "win-cuda12 0.4.11 3.11",
    "win-cuda12 0.4.13 3.11",
    "win-cuda13 0.11.2 3.12",
]


def restricted_to(old, new):
    """`new` without the keys that `old` lacks, so that a new key changes no snapshot."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: restricted_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [restricted_to(*pair) for pair in zip(old, new, strict=True)]
    return new


def without_urls(plan):
    """They depend on the machine's index or mirror; the hashes do not."""
    for wheel in plan["wheels"]:
        for file in wheel["inputs"]:
            file.pop("url", None)
            file.pop("public", None)
    return plan


@pytest.mark.registry
@pytest.mark.parametrize("case", CASES)
def test_the_dry_run_is_as_recorded(jaxbuild, request, case):
    platform, release, python, *more = case.split()
    wanted = ("--platform", platform, "--jax", release, "--python", python, *more)
    result = jaxbuild("wheel", *wanted, "--revision", "1", "--dry-run", "--json")
    assert result.code == 0, result.err
    plan, snapshot = without_urls(result.json), PLANS / f"{platform}-{release}{''.join(more)}.json"
    if request.config.getoption("--update-snapshots"):
        snapshot.write_text(json.dumps(plan, indent=1) + "\n", encoding="utf-8", newline="\n")
    recorded = without_urls(json.loads(snapshot.read_bytes()))
    assert restricted_to(recorded, plan) == recorded
