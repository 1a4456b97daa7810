"""A lock that is written and then read is the same lock, whatever its names and text are."""

import codecs
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxbuild.formats.lock_file import Lock

AWKWARD = ["", "a.b", "'''", '"""', "\\", "\r\n", "# [x]", "\ufeff", "\x1b", "\x7f", "é 😀", " a "]
TEXT = st.sampled_from(AWKWARD) | st.text(max_size=8)
FILE_NAMES = st.sampled_from(["a", "1.0", "true", "a-1!2.0+jb.1_x-py3-none-any.whl"])
PACKAGES = st.sampled_from(["a_b-1!2.0+x.1-py3-none-any.whl", "a.b-1.0.tar.gz"])
HASHES = st.sampled_from(["0" * 64, "1e" * 32])
VERSIONS = st.sampled_from(["1", "0.10.0", "1!2.0rc1.dev3", "0.4.13+jb.2.p00000001"])


def few(elements):
    return st.lists(elements, max_size=2)


def table(keys, values):
    return st.dictionaries(keys, values, max_size=2)


def fields(**strategies):
    return st.fixed_dictionaries(strategies)


SCALARS = TEXT | st.booleans() | st.integers(0, 99)
INPUTS = fields(
    file=TEXT, sha256=st.none() | HASHES, urls=few(TEXT), hashed_on_first_use=st.booleans()
)
WHEELS = fields(
    name=TEXT,
    version=VERSIONS,
    file=FILE_NAMES,
    route=st.just("repack"),
    inputs=few(INPUTS),
    patches=few(fields(name=TEXT, digest=HASHES)),
    steps=table(TEXT, SCALARS | few(TEXT) | table(TEXT, SCALARS) | few(table(TEXT, SCALARS))),
    third_party=st.none() | TEXT,
)
PLANS = fields(
    platform=st.sampled_from(["linux-cpu", "win-cuda12"]),
    release=VERSIONS,
    python=st.sampled_from(["3.10", "3.13"]),
    wheels=few(WHEELS),
    notes=few(TEXT),
)
SETS = fields(
    asked=TEXT,
    name=FILE_NAMES,
    revision=st.integers(0, 99),
    conditions=table(TEXT, TEXT),
    outputs=table(FILE_NAMES, HASHES),
    dependencies=table(PACKAGES, HASHES),
    plan=PLANS,
)
LOCKS = fields(
    schema=st.just(2),
    jaxbuild=VERSIONS,
    revision=st.integers(0, 99),
    sets=st.lists(SETS, min_size=1, max_size=2),
).map(Lock.model_validate)


def lock_that_says(text):
    plan = {"platform": "linux-cpu", "release": "1", "python": "3.11", "wheels": []}
    entry = {"asked": text, "name": "a", "revision": 1, "conditions": {text: text}}
    entry |= {"outputs": {}, "dependencies": {}, "plan": plan}
    return Lock.model_validate({"schema": 2, "jaxbuild": "1", "revision": 1, "sets": [entry]})


def bytes_of(lock):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jaxbuild.lock")
        lock.write(path)
        return path.read_bytes()


def lock_in(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jaxbuild.lock")
        path.write_bytes(data)
        return Lock.read(path)


@settings(max_examples=30)
@given(LOCKS)
@example(lock_that_says("".join(AWKWARD)))
def test_a_lock_is_read_as_it_was_written_and_written_again_as_the_same_bytes(lock):
    data = bytes_of(lock)
    again = lock_in(data)
    assert again == lock
    assert bytes_of(again) == data


@settings(max_examples=20)
@given(LOCKS, st.sampled_from([b"", codecs.BOM_UTF8]))
@example(lock_that_says("one\ntwo\r\n"), codecs.BOM_UTF8)
def test_windows_line_endings_and_a_byte_order_mark_change_nothing(lock, mark):
    assert lock_in(mark + bytes_of(lock).replace(b"\n", b"\r\n")) == lock
