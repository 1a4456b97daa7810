"""Streams, folders and files in a bad state, and output that must stay text."""

import json
import os
import subprocess
import sys

import pytest

from jaxbuild.support.wording import inert
from tests.helpers.demo import DIFF, PLATFORM, SOURCE, write
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's shell and devices")


def shell(line, cwd):
    script = f'jaxbuild() {{ "$PYTHON" -m jaxbuild "$@"; }}; {line}'
    env = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(["bash", "-c", script], cwd=cwd, env=env, capture_output=True)
    return done.returncode, done.stderr.decode(errors="replace")


@pytest.fixture
def wheel(tmp_path):
    write(tmp_path / "fix.diff", DIFF)
    return make_wheel(tmp_path, "demo", "1.0", {"demo/__init__.py": SOURCE})


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("jaxbuild --help >&-", 3, "Cannot write to standard output"),
        ("jaxbuild --help >/dev/full", 3, "No space left"),
        ("jaxbuild whel 2>&- <&-", 2, ""),
        ("mkdir gone; cd gone; rmdir ../gone; jaxbuild repack a.whl", 3, "folder has been deleted"),
    ],
)
def test_a_broken_stream_or_folder_gives_a_plain_error(tmp_path, line, code, words):
    found, printed = shell(line, tmp_path)
    assert (found, words in printed, "Traceback" in printed) == (code, True, False), printed


def test_a_reader_that_has_gone_ends_the_command_in_silence():
    read, written = os.pipe()
    os.close(read)
    command = [sys.executable, "-m", "jaxbuild", "--help"]
    done = subprocess.run(command, stdout=written, stderr=subprocess.PIPE)
    os.close(written)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_librarys_warnings_and_log_records_do_not_reach_the_terminal():
    script = (
        "import logging, warnings; from jaxbuild.cli import main\n"
        "def run(_): warnings.warn('w'); logging.getLogger('library').error('e'); return 0\n"
        "main.run = run; main.main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_folder_whose_name_is_not_text_works_and_is_printed_as_it_is(tmp_path, wheel):
    line = f"jaxbuild repack {wheel.name} --patch fix.diff --out $'caf\\xe9' >printed"
    code, printed = shell(line, tmp_path)
    assert code == 0, printed
    assert b"caf\xe9/demo-1.0+jb" in (tmp_path / "printed").read_bytes()


@pytest.mark.parametrize(
    ("big", "line"),
    [("big.diff", "repack *.whl --patch big.diff"), ("report.json", "index add site .")],
)
def test_a_huge_file_is_refused_within_little_memory(tmp_path, wheel, big, line):
    with (tmp_path / big).open("wb") as file:
        file.truncate(2 << 30)
    code, printed = shell(f"ulimit -d 700000; jaxbuild {line}", tmp_path)
    assert (code, "larger than 100 MB" in printed) == (2, True), printed


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b]0;title\x07\x9b2J", r"\x1b]0;title\x07\x9b2J"),
        ("a\r::error::b", r"a\r::error::b"),
        ("a\r\n  ::error::b", "a\n  : :error::b"),
        ("a ##[group] ##vso[task.complete]", "a # #[group] # #vso[task.complete]"),
        ("std::vector\tcafé ## heading", "std::vector\tcafé ## heading"),
    ],
)
def test_commands_for_a_terminal_or_for_ci_become_text(text, shown):
    assert inert(text) == shown


def test_what_a_probe_prints_stays_text(demo):
    demo.release("1.0")
    said = "\x1b[2J\n::error::boom ##[error]"
    check = {"name": "own", "status": "failed", "detail": said}
    write(demo.recipes / "probe.py", f"print({'jaxbuild-check ' + json.dumps(check)!r})")
    demo.recipe('[checks.probes.own]\nscript = "probe.py"')
    arguments = ("wheel", "--platform", PLATFORM, "--index-url", demo.server.index)
    for more in ((), ("--json",)):
        result = demo.jaxbuild(*arguments, "--recipes", demo.recipes, *more)
        printed = result.out + result.err
        assert (result.code, "boom" in printed) == (1, True)
        assert "\x1b" not in printed and "##[" not in printed
        assert not any(line.lstrip().startswith("::") for line in printed.splitlines())
    assert any("##[error]" in check["detail"] for check in result.json["checks"])
