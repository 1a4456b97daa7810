"""What `jaxbuild lock` keeps, for any choice of sets and of their folders."""

import codecs
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.workflows.project.conftest import ONE

pytestmark = pytest.mark.slow

LOCK = Path("jaxbuild.lock")
RELEASES = ["1.0", "2.0", "3.0"]
FOLDERS = st.lists(
    st.sampled_from(["a b", "é", "it's", "#1", "[x]", "a.b"]), min_size=3, max_size=3, unique=True
)


def sets_for(releases, folders):
    tables = []
    for release, folder in zip(releases, folders, strict=True):
        tables.append(f'{ONE}jax = "{release}"\nout = {json.dumps(folder)}\n')
    return tables


# Each example starts a new lock, and the examples share only the index and the cache.
@settings(
    max_examples=3,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.permutations(RELEASES), FOLDERS, st.integers(0, 2))
def test_locking_again_changes_nothing_and_keeps_the_other_sets(team, releases, folders, place):
    LOCK.unlink(missing_ok=True)
    for release in RELEASES:
        team.release(release)
    every_set = sets_for(releases, folders)
    team.write("".join(every_set[:place] + every_set[place + 1 :]))
    before = team.lock()["sets"]

    from_windows = codecs.BOM_UTF8 + LOCK.read_bytes().replace(b"\n", b"\r\n")
    LOCK.write_bytes(from_windows)
    assert team.jaxbuild("lock").code == 0
    assert LOCK.read_bytes() == from_windows

    team.write("".join(every_set))
    after = team.lock()["sets"]
    added = after.pop(place)
    assert added["plan"]["release"] == releases[place]
    assert after == before
