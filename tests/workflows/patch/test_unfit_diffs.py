"""Every command gives the same answer to a diff that cannot change a wheel."""

from pathlib import Path

import pytest

from tests.helpers.demo import DIFF, write

FROM_SOURCE, NO_EFFECT = "source:jax", "only tests or documentation"


def changing(path):
    return DIFF.replace("demo/__init__.py", path)


def creating(path):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x = 1\n"


@pytest.mark.parametrize(
    ("diff", "answer"),
    [
        (changing("engine/rules.bzl"), FROM_SOURCE),
        (creating("demo/BUILD") + changing("tests/BUILD"), FROM_SOURCE),
        (DIFF + changing(".bazelrc"), FROM_SOURCE),
        (DIFF + changing("third_party/xla/workspace.bzl"), FROM_SOURCE),
        (DIFF + creating("demo/kernel.cc"), FROM_SOURCE),
        (changing("tests/a_test.py") + changing("tests/BUILD") + changing("NEWS.md"), NO_EFFECT),
    ],
    ids=["bzl", "BUILD", "bazelrc", "third_party", "C++", "tests"],
)
def test_a_diff_that_no_wheel_can_take_is_refused_with_the_real_reason(bench, diff, answer):
    bench.release("1.0")
    demo, file = bench.demo, write(Path("fix.diff"), diff)
    wheels = sorted(bench.server.files.glob("*.whl"))
    results = [
        demo.jaxbuild("repack", wheels[0], "--patch", file),
        demo.jaxbuild("repack", *wheels, "--patch", file),
        bench.new("--diff", file),
        bench.new("--diff", file, "--target", "engine"),
    ]
    bench.patch(diff=diff)
    results.append(demo.build())

    for result in results:
        assert (result.code, answer in result.err) == (2, True), result.out + result.err
    assert not Path("dist").exists()
    assert bench.check() == (1, {"1.0": "conflict"})
    assert answer in bench.results[0]["detail"] + bench.results[0]["remedy"]


def test_a_fix_to_python_code_may_also_list_its_files_for_bazel(bench):
    bench.release("1.0")
    file = write(Path("fix.diff"), DIFF + changing("demo/BUILD") + changing("tests/a_test.cc"))
    (wheel,) = bench.server.files.glob("demo-*.whl")
    result = bench.demo.jaxbuild("repack", wheel, "--patch", file, "--json")
    assert [record["patches"] for record in result.json["wheels"]] == [["fix"]]
    assert len(result.json["notes"]) == 2
