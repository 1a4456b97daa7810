import codecs
import gzip
import re
import textwrap
import tracemalloc

import pytest

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.known_failures import diagnose
from jaxbuild.tools.logs import BLOCK
from tests.checking.diagnosis.samples import ACTION, DIRENT, FAILED, KNOWN, START, SUCCEEDED, failed

LOG = failed(ACTION, DIRENT)
FILLER = "[1,204 / 7,512] Compiling xla/service/gpu/ir_emitter.cc; 3s local\n"


def prefixed(prefix):
    return lambda log: textwrap.indent(log, prefix)


def coloured(log):
    return re.sub(r"(ERROR: |WARNING: |error:? |dirent\.h)", "\x1b[01;31m\x1b[K\\1\x1b[m", log)


def wrapped_at_words(log):
    lines = (" \r\n".join(textwrap.wrap(line, 118)) for line in log.splitlines())
    return "\r\n".join([*lines, "    + FullyQualifiedErrorId : NativeCommandError"])


def wrapped_anywhere(log):
    return re.sub(r"(.{80})(?=.)", "\\1\r\n", log)


FORMS = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda log: codecs.BOM_UTF16_BE + log.encode("utf-16-be"),
    "utf-16 without a mark": lambda log: log.encode("utf-16-le"),
    "utf-16 appended to utf-8": lambda log: (FILLER * 9).encode() + log.encode("utf-16"),
    "shift-jis": lambda log: ("ビルド開始\n" + log).encode("shift-jis", errors="ignore"),
    "cp1252": lambda log: ("Début\n" + log).encode("cp1252"),
    "from a web page": lambda log: log.replace(" ", "\N{NO-BREAK SPACE}"),
    "colours": coloured,
    "progress": prefixed("[3 / 9] Compiling a.cc\r\x1b[1A\x1b[K"),
    "github": prefixed("2024-05-01T12:34:56.1234567Z "),
    "gh run view": prefixed("build (3.11)\tRun jaxbuild\t2024-05-01T12:34:56.1234567Z "),
    "jenkins": prefixed("[2024-05-01T12:34:56.123Z] "),
    "bazel's timestamps": prefixed("(12:34:56) "),
    "docker": prefixed("#12 345.6 "),
    "pytest": prefixed("E   "),
    "nix": prefixed("jaxlib> "),
    "nix's last lines": prefixed("       > "),
    "spack": prefixed("  >> 1234    "),
    "srun": prefixed(" 3: "),
    "mpirun": prefixed("[1,0]<stderr>:"),
    "docker compose": prefixed("trainer-1  | "),
    "quoted": prefixed("> "),
    "torchrun": prefixed("[rank0]: "),
    "in a frame": lambda log: "".join(f"│ {line:<240} │\n" for line in log.splitlines()),
    "a narrow terminal": lambda log: re.sub(r"(.{72})(?=.)", "\\1\n", log),
    "pip": prefixed("      "),
    "powershell": wrapped_at_words,
    "console": wrapped_anywhere,
    "wrapped, in ci": lambda log: prefixed("2024-05-01T12:34:56.1Z ")(wrapped_anywhere(log)),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_however_it_was_saved(explain, form):
    assert explain(FORMS[form](LOG)) == explain(LOG)
    assert explain(FORMS[form](START + SUCCEEDED)).succeeded


@pytest.mark.parametrize("form", ["colours", "powershell", "wrapped, in ci"])
def test_every_failure_is_known_in_a_decorated_log(explain, form):
    found = [explain(FORMS[form](failed(f"{'path/' * 12} {line}"))).name for _, line in KNOWN]
    assert found == [name for name, _ in KNOWN]


def test_the_rest_of_a_wrapped_warning_is_still_a_warning(explain):
    warning = f"WARNING: Download from {'x' * 80} failed: Checksum was 1 but wanted 2"
    assert explain(wrapped_anywhere(failed(warning, "ERROR: something else"))).cause is None


def test_a_warning_as_wide_as_the_console_does_not_hide_the_next_line(explain):
    log = "WARNING: ".ljust(80, "x") + "\nclang failed with error: no input\n"
    assert explain(log).first_error == "clang failed with error: no input"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_accents_are_quoted_as_written(explain, encoding):
    line = "C:/Users/Zoé/a.cc(1): error C2065: identificateur non déclaré"
    assert explain(failed(line).encode(encoding)).first_error == line


@pytest.mark.parametrize("shift", range(0, 420, 35))
def test_a_failure_is_found_wherever_a_block_ends(explain, shift):
    before = (FILLER * BLOCK)[: 2 * BLOCK - shift - 1] + "\n"
    log = before + wrapped_anywhere(f"{ACTION}\n{DIRENT}\n") + FILLER * 9000 + FAILED
    assert explain(log).name == "posix-header"


@pytest.mark.parametrize("junk", ["word ", "x", "a/b?"])
def test_one_enormous_line_is_read_and_quoted_in_brief(explain, junk):
    found = explain(junk * 500_000 + f" {DIRENT} " + junk * 500_000)
    assert found.name == "posix-header"
    assert "dirent.h" in found.line
    assert len(found.line) < 2000


def test_memory_does_not_grow_with_the_log(tmp_path):
    log = tmp_path / "big.log"
    log.write_text(FILLER * 400_000 + LOG, encoding="utf-8")
    diagnose(log)  # Imports and the catalogue are not what is measured.
    tracemalloc.start()
    found = diagnose(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.name == "posix-header"
    assert peak < log.stat().st_size / 5


def test_control_characters_do_not_reach_the_terminal(explain):
    assert explain(b"ERROR: a\x1b]0;title\x07b\x08\x1bc").first_error == "ERROR: ab  c"


def test_a_compressed_log_is_refused_by_name(explain):
    with pytest.raises(BadInput, match="archive"):
        explain(gzip.compress(LOG.encode()))


@pytest.mark.parametrize("line", ["AssertionError", "MemoryError", "Exception: it broke"])
def test_a_traceback_that_ends_with_few_words_is_an_error(explain, line):
    assert (
        explain(f'Traceback (most recent call last):\n  File "a.py"\n{line}\n').first_error == line
    )


@pytest.mark.parametrize(
    "line", ["Segmentation fault", "WorkerException: died", "F0101 00:00 a.cc:12] Check failed: x"]
)
def test_a_crash_is_found_in_the_middle_of_a_large_log(explain, line):
    assert explain(f"{FILLER * 20_000}{line}\n{FILLER * 20_000}") == explain(f"{FILLER}{line}\n")


def test_a_header_for_bazel_is_not_quoted(explain):
    line = "CalledProcessError: Command '['bazel', '--remote_header=api-key=hunter2']' failed"
    assert explain(line).first_error == line.replace("api-key=hunter2", "****")
