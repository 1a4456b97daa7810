"""Which patches a request gives a set."""

from dataclasses import replace

import pytest

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.request import NO_PATCHES, PatchChoice
from jaxbuild.support.errors import BadInput

CATALOG = load_catalog()
RECIPE = CATALOG.recipes_for(CATALOG.platform("linux-cpu"))[0]
USUAL = tuple(CATALOG.patches_for(RECIPE))


def test_a_set_gets_the_usual_patches_or_none():
    assert PatchChoice().applied(RECIPE, CATALOG) == USUAL
    assert NO_PATCHES.applied(RECIPE, CATALOG) == ()


def test_an_added_patch_takes_the_place_of_its_namesake_or_comes_last():
    first, *rest = USUAL
    unlisted = replace(first, spec=first.spec.model_copy(update={"platforms": ()}))
    new = replace(unlisted, name="new")

    assert PatchChoice(added=(new, unlisted)).applied(RECIPE, CATALOG) == (unlisted, *rest, new)


def test_a_skipped_patch_is_named_and_a_withheld_one_is_not():
    first, second, *rest = USUAL
    choice = PatchChoice(skipped=frozenset({first.name}), withheld=frozenset({second.name}))

    assert choice.applied(RECIPE, CATALOG) == tuple(rest)
    assert choice.left_out(RECIPE, CATALOG) == (first,)


def test_only_a_known_or_added_patch_can_be_skipped():
    choice = PatchChoice(skipped=frozenset({"new"}))
    with pytest.raises(BadInput):
        choice.refuse_unknown(CATALOG)
    replace(choice, added=(replace(USUAL[0], name="new"),)).refuse_unknown(CATALOG)
