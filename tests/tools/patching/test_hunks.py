import difflib

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.diffs import apply_diff, parse_diff
from jaxbuild.tools.patching.edits import PatchConflict
from jaxbuild.tools.patching.file_trees import Draft, Misfit
from tests.tools.patching.support import Files, diff_outcome, patched

HEAD = b"--- a/f\n+++ b/f\n"
FIX = HEAD + b"@@ -2,3 +2,3 @@\n a\n-b\n+B\n c\n"


def lines(letters):
    return {"f": "".join(f"{letter}\n" for letter in letters).encode()}


def test_a_hunk_may_have_moved(tmp_path):
    assert patched(tmp_path, lines("xyzabc"), FIX) == lines("xyzaBc")


def test_a_hunk_at_its_own_line_wins_over_a_twin(tmp_path):
    assert patched(tmp_path, lines("xabcabc"), FIX) == lines("xaBcabc")


def test_a_moved_hunk_with_two_places_is_refused(tmp_path):
    with pytest.raises(PatchConflict, match=r"several places \(lines 3, 6\)"):
        patched(tmp_path, lines("xyabcabc"), FIX)


def test_a_hunk_that_moved_as_far_as_the_last_is_placed(tmp_path):
    diff = HEAD + b"@@ -1 +1 @@\n-x\n+X\n" + FIX.removeprefix(HEAD)
    assert patched(tmp_path, lines("..xabcabc"), diff) == lines("..XaBcabc")


def test_changed_context_is_a_conflict_that_shows_the_code_there_now(tmp_path):
    with pytest.raises(PatchConflict) as caught:
        patched(tmp_path, lines("0123456abd"), FIX)
    assert "patch fix" in caught.value.message and caught.value.reason.startswith("f: ")
    assert caught.value.hunk.endswith(" a\n-b\n+B\n c")
    assert caught.value.found.split() == ["7", "6", "8", "a", "9", "b", "10", "d"]


def test_lines_meant_for_the_end_do_not_land_in_the_middle(tmp_path):
    with pytest.raises(PatchConflict):
        patched(tmp_path, lines("abcd"), HEAD + b"@@ -1,3 +1,4 @@\n a\n b\n c\n+z\n")


@pytest.mark.parametrize("hunk", [b" a\n+b\n", b"+a\n b\n"])
def test_lines_with_context_on_one_side_are_not_added_twice(tmp_path, hunk):
    outcome = diff_outcome(tmp_path, Files(lines("ab")), HEAD + b"@@ -1 +1,2 @@\n" + hunk)
    assert outcome.obsolete == ("fix",)


def test_a_diff_that_fits_both_ways_goes_forward(tmp_path):
    assert patched(tmp_path, lines("xabcaBc"), FIX) == lines("xaBcaBc")


def test_a_half_applied_diff_is_a_conflict(tmp_path):
    with pytest.raises(PatchConflict):
        patched(tmp_path, lines("xaBcy"), FIX + b"@@ -5 +5 @@\n-y\n+Y\n")


TEXTS = st.builds(
    lambda rows, last: b"".join(rows) + last,
    st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"-- c\n", b"++ d\n", b"\\\n"]), max_size=25),
    st.sampled_from([b"", b"end"]),
)


def make_diff(old, new):
    rows = difflib.diff_bytes(
        difflib.unified_diff, old.splitlines(True), new.splitlines(True), b"a/f", b"b/f"
    )
    return b"".join(r if r.endswith(b"\n") else r + b"\n\\ No newline\n" for r in rows)


def attempt(data, diff):
    draft = Draft(Files(f=data))
    try:
        apply_diff(draft, parse_diff(diff, "diff"))
    except (BadInput, Misfit):
        assert not draft.changes
    return draft.read("f")


@settings(max_examples=300)
@given(TEXTS, TEXTS)
def test_any_diff_applies_exactly_to_its_own_file(old, new):
    assert attempt(old, make_diff(old, new)) == new


@settings(max_examples=300)
@given(TEXTS, TEXTS, TEXTS, st.integers(0, 25))
def test_on_another_file_a_diff_does_all_that_it_says_or_nothing(old, new, foreign, at):
    assume(old != new)
    rows, diff = old.splitlines(True), make_diff(old, new)
    other = b"".join([*rows[:at], foreign, *rows[at:]])
    result = attempt(other, diff)
    if result != other:
        for line in {*result.splitlines(True), *other.splitlines(True), *rows}:
            counts = [text.splitlines(True).count(line) for text in (result, other, new, old)]
            assert counts[0] - counts[1] == counts[2] - counts[3]


@settings(max_examples=200)
@given(TEXTS, TEXTS, st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_diff_never_crashes_or_half_applies(old, new, at, noise):
    diff = make_diff(old, new)
    assert isinstance(attempt(old, diff[:at] + noise + diff[at + 1 :]), bytes)
