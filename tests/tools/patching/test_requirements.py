import pytest

from jaxbuild.formats.catalog.patches import RequirementsEdit
from jaxbuild.support.errors import BadInput
from jaxbuild.tools.patching.requirements import drop_labels, edit_metadata, edit_requirements


def edit(**keys):
    return RequirementsEdit(kind="requirements", target="jax", versions="*", **keys)


@pytest.mark.parametrize(
    ("before", "keys", "after"),
    [
        (["NumPy (>=1.21)"], {"require": ["numpy<2"]}, ["NumPy<2,>=1.21"]),
        (["numpy (<1.26)"], {"require": ["numpy<2"]}, ["numpy (<1.26)"]),
        (["numpy<=2"], {"require": ["numpy<2"]}, ["numpy<2,<=2"]),
        (["a"], {"require": ["a[x]"]}, ["a[x]"]),
        (
            ["a>1; os_name=='nt'", "a; extra=='x'"],
            {"require": ["a<2"]},
            ['a<2,>1; os_name == "nt"', "a; extra=='x'"],
        ),
        (["a"], {"require": ["a<2; os_name=='nt'"]}, ["a", "a<2; os_name=='nt'"]),
        (["a; extra=='x_y'", "a"], {"remove": ["a; extra=='x-y'"]}, ["a"]),
        (["a; extra=='x'", "A", "ab"], {"remove": ["a"]}, ["ab"]),
        (["a==1", "b"], {"remove": ["a"], "require": ["a==2"]}, ["b", "a==2"]),
        (["a==2", "b"], {"remove": ["a"], "require": ["a==2"]}, ["a==2", "b"]),
    ],
)
def test_lines_are_tightened_added_and_removed(before, keys, after):
    assert edit_requirements(before, edit(**keys)) == after
    assert edit_requirements(after, edit(**keys)) == after


@pytest.mark.parametrize(
    ("present", "wanted"),
    [("a>=2", "a<2"), ("a==1.*", "a>=2"), ("a~=1.4", "a!=1.*"), ("a<1", "a>1; extra=='x'")],
)
def test_a_result_that_nothing_satisfies_is_refused(present, wanted):
    with pytest.raises(BadInput, match="no version meets"):
        edit_requirements([present], edit(require=[wanted]))


@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
def test_all_else_in_metadata_stays_byte_for_byte(ending):
    before = (
        b"Name: jax\nLicense: caf\xe9\n        \n  Requires-Dist: numpy\n"
        b"Requires-Dist: numpy (>=1)\nProvides-Extra: a_b\nRequires-Dist: old ; extra == 'a_b'\n"
        b"requires-dist:   kept (>1)\n\nRequires-Dist: numpy\n"
    )
    after = before.replace(b"numpy (>=1)", b"numpy<2,>=1").replace(
        b"Requires-Dist: old ; extra == 'a_b'\n", b"Provides-Extra: c\n"
    )
    after = after.replace(b"kept (>1)\n", b"kept (>1)\nRequires-Dist: new; extra=='c'\n")
    change = edit(remove=["old"], require=["numpy<2", "new; extra=='c'"])
    assert edit_metadata(before.replace(b"\n", ending), change) == after.replace(b"\n", ending)


def test_labels_are_dropped_only_from_the_named_projects():
    before = (
        b"Version: 1+foo\nRequires-Dist: jax_cuda12_pjrt (==0.7.2+foo.1) ; extra == 'x'\n"
        b"Requires-Dist: other==1+foo\n"
    )
    assert drop_labels(before, ["jax-cuda12-pjrt"]) == before.replace(b"2+foo.1", b"2")
