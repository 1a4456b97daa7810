"""Each module that a patch changes is imported, though no probe or reproducer uses it."""

import shutil
from pathlib import Path

import pytest

from tests.helpers.demo import write

pytestmark = pytest.mark.slow

STOCK = {
    "gadget/rare.py": "x = 1\n",
    "gadget/optional.py": "import not_installed\nx = 1\n",
    "gadget/refusing.py": "raise RuntimeError('needs a GPU')\nx = 1\n",
}


def edit(module, line):
    before = STOCK[f"gadget/{module}.py"].splitlines()
    context = "".join(f" {text}\n" for text in before)
    header = f"--- a/gadget/{module}.py\n+++ b/gadget/{module}.py\n"
    return f"{header}@@ -1,{len(before)} +1,{len(before) + 1} @@\n{context}+{line}\n"


def replace_first_line(module, line):
    path = f"gadget/{module}.py"
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{STOCK[path].splitlines()[0]}\n+{line}\n"


def add(path, line):
    return f"--- /dev/null\n+++ b/gadget/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def rename(module, path):
    old, new = f"gadget/{module}.py", f"gadget/{path}"
    return f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"


@pytest.fixture
def build(lab):
    def run(diff, *more):
        lab.patch("pass")
        write(lab.patches / "answer" / "fix.diff", diff)
        links = ("--find-links", lab.wheel(STOCK).parent, "--index-url", lab.patches)
        return lab.run("wheel", "--platform", lab.platform, "--out", "out", *links, *more)

    return run


@pytest.mark.parametrize(
    ("diff", "detail"),
    [
        (edit("rare", "y = typo"), "gadget.rare: NameError"),
        (edit("rare", "import not_installed"), "gadget.rare: ModuleNotFoundError"),
        (edit("rare", "import os; os.abort()"), "gadget.rare: It crashed"),
        (edit("rare", "raise SystemExit(0)"), "gadget.rare: SystemExit"),
        (replace_first_line("refusing", "y = typo"), "gadget.refusing: NameError"),
        (add("new/__init__.py", "import gadget.absent"), "gadget.new: ModuleNotFoundError"),
        (rename("refusing", "moved.py"), "gadget.moved: RuntimeError"),
    ],
)
def test_a_module_that_a_patch_breaks_fails_the_set(build, diff, detail):
    result = build(diff)
    assert (result.code, result.checks["patched-modules"]["status"]) == (1, "failed")
    assert result.checks["patched-modules"]["detail"].startswith(detail)


def test_a_module_that_stock_could_not_import_is_no_failure(build):
    edits = "".join(edit(module, "y = 2") for module in ("optional", "rare", "refusing"))
    result = build(edits + add("extra.py", "import not_installed") + add("__main__.py", "1 / 0"))
    assert result.code == 0
    assert result.checks["patched-modules"]["detail"] == (
        "imported gadget.rare; not imported: gadget.extra (it needs not_installed), "
        "gadget.optional (it fails without the patches too), "
        "gadget.refusing (it fails without the patches too)"
    )


@pytest.mark.parametrize("lost", ["patch", "stock wheel"])
def test_a_set_and_loose_wheels_are_checked_later_too(lab, build, monkeypatch, lost):
    assert build(edit("rare", "y = typo") + add("new.py", "1 / 0"), "--no-smoke").code == 0
    if lost == "patch":
        shutil.rmtree(lab.patches / "answer")
    else:
        monkeypatch.setenv("JAXBUILD_CACHE", str(lab.folder / "another cache"))
    for subject in (*Path("out").glob("*.whl"), "out"):
        result = lab.smoke(subject, "--offline")
        assert result.code == 1
        detail = result.checks["patched-modules"]["detail"]
        assert "gadget.new: ZeroDivisionError" in detail
        assert "gadget.rare: NameError" in detail
