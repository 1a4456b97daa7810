"""Comparing version bounds."""

import pytest
from packaging.specifiers import SpecifierSet

from jaxbuild.formats.catalog.ranges import VersionRange, implies, is_possible, simplified, union


@pytest.mark.parametrize(
    ("bounds", "possible"),
    [
        ([">1.0rc1", "<1.0rc3"], True),
        ([">1.0.post1", "<1.0.post3"], True),
        ([">=2", "<2"], False),
        (["==1.0", "!=1.0"], False),
        (["===1.0", "<2"], True),
        (["===1.0", ">2"], False),
    ],
)
def test_bounds_are_possible_if_some_version_meets_them_all(bounds, possible):
    assert is_possible(*map(SpecifierSet, bounds)) is possible


@pytest.mark.parametrize(
    ("tight", "loose", "implied"),
    [
        (">1.0rc1", ">=1.0rc3", False),
        (">=1.0rc1,<2", "<3", True),
        ("~=1.4", ">=1", True),
        ("===1.0", "<2", True),
        ("", "<2", False),
    ],
)
def test_a_bound_implies_one_that_admits_all_of_its_versions(tight, loose, implied):
    assert implies(SpecifierSet(tight), SpecifierSet(loose)) is implied


def test_a_simplified_bound_has_no_needless_part():
    assert simplified(SpecifierSet(">=1,>=2,<3,!=4")) == SpecifierSet(">=2,<3")


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ([">=2", ">=1,<2", "<1"], "*"),
        ([">=1,<2", ">=2.0,<3,!=2.5"], ">=1,!=2.5,<3"),
        ([">=3", ">=1,<2"], ">=1,<2 or >=3"),
        ([">2", ">=1,<2"], ">=1,<2 or >2"),
    ],
)
def test_a_union_joins_ranges_only_where_it_adds_no_release(parts, whole):
    assert str(union(map(VersionRange.parse, parts))) == whole
