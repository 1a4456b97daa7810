"""Each guide, followed as written, by a jaxbuild outside the checkout.

A `sh` block is run, and a line that ends with `# exits with 1` must do so. The lines of a block
with the title `Output` must have been printed. A block with another title is saved under that
name, or applied to that file if it is a diff. A `console` block needs another machine, so
test_docs.py only parses it.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig

import pytest

from scripts.generate_docs import ROOT
from tests.helpers.demo import write

pytestmark = [
    pytest.mark.optin,
    pytest.mark.registry,
    pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="from Linux x86-64"),
]

GUIDES = sorted(page.stem for page in ROOT.glob("docs/*.md"))
# What a reader of that guide already has.
SITUATIONS = {
    "fixing-my-install": r"""
        uv venv --quiet .venv && uv pip install --quiet --python .venv jax==0.6.2
        uv pip install --quiet --python .venv --no-deps ml_dtypes==0.4.1
        echo 'import jax' > train.py
        .venv/bin/python train.py 2> error.txt || true
    """,
}


def blocks_of(name):
    page = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    return re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', page)


INSTALL = blocks_of("installing")[:1]


def as_script(blocks):
    for language, path, text in blocks:
        if language == "sh":
            yield re.sub(r"(?m)^(.+?) +# exits with 1.*", r"(set +e; \1; test $? = 1)", text)
        elif language == "diff":
            lines = [line[1:] for line in text.splitlines()]
            edit = "import sys; p, a, b = sys.argv[1:]; t = open(p).read(); "
            yield shlex.join(
                ["python", "-c", f"{edit}open(p, 'w').write(t.replace(a, b))", path, *lines]
            )
        elif path not in ("", "Output"):
            yield f"mkdir -p $(dirname {path}) && printf %s {shlex.quote(text)} > {path}"


def follow(folder, blocks, before=""):
    script = write(folder / "steps.sh", "\n".join([before, *as_script(blocks)]))
    outside = [p for p in os.get_exec_path() if not p.startswith(str(ROOT))]
    with (log := folder / "steps.log").open("wb") as stream:
        code = subprocess.call(
            ["bash", "-e", script],
            cwd=folder,
            env=os.environ | {"PATH": os.pathsep.join(outside), "UV_SYSTEM_CERTS": "1"},
            stdout=stream,
            stderr=stream,
        )
    printed = log.read_text("utf-8")
    assert code == 0, printed[-6000:]
    shown = (line for _, title, text in blocks if title == "Output" for line in text.splitlines())
    assert [line for line in shown if line.strip() not in printed] == []


@pytest.fixture(scope="module")
def activate(tmp_path_factory):
    """The manual's first step, on a copy of the checkout that is then deleted."""
    folder = tmp_path_factory.mktemp("installed")
    ignored = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(ROOT, folder / "jaxbuild", ignore=ignored)
    follow(folder, INSTALL)
    shutil.rmtree(folder / "jaxbuild")
    return f". {shlex.quote(str(folder))}/tools/bin/activate\n"


@pytest.mark.parametrize(
    "name", [name for name in GUIDES if any(block[0] == "sh" for block in blocks_of(name))]
)
def test_a_guide(activate, tmp_path, name):
    blocks = [block for block in blocks_of(name) if block not in INSTALL]
    follow(tmp_path, blocks, activate + SITUATIONS.get(name, ""))
