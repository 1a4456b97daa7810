import sys

import pytest

from benchmarks.index import SETS, cuda_set, multiply
from benchmarks.timing import JAXBUILD, cost


@pytest.mark.optin
@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="measures memory with getrusage")
def test_an_index_of_100000_files_needs_little_memory_and_has_a_small_front_page(tmp_path):
    site = tmp_path / "site"
    cost([JAXBUILD, "index", "add", site, cuda_set(tmp_path, "0.0.1")], runs=1)
    multiply(site, range(1, 10 * SETS))
    added = cost([JAXBUILD, "index", "add", site, cuda_set(tmp_path, "10.0")], runs=1)
    assert added.megabytes < 200
    assert (site / "index.html").stat().st_size < 1_000_000
