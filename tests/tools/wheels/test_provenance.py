import pytest
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from jaxbuild.tools.wheels import provenance
from jaxbuild.tools.wheels.provenance import is_ours, labelled, revision_of, with_version


@pytest.mark.parametrize(
    ("given", "start"),
    [
        ("0.7.2", "0.7.2+jb.3.p"),
        ("0.7.2.dev20260101", "0.7.2.dev20260101+jb.3.p"),
        ("0.4.11+cuda12.cudnn88", "0.4.11+cuda12.cudnn88.jb.3.p"),
        ("0.7.2+jb.1.p0123abcd", "0.7.2+jb.3.p"),
        ("0.4.11+cuda12.jb.1.p0123abcd", "0.4.11+cuda12.jb.3.p"),
    ],
)
def test_a_label_keeps_a_foreign_one_and_replaces_our_own(given, start):
    version = labelled(Version(given), 3, ["input"])
    assert str(version)[:-8] == start
    assert revision_of(version) == 3


def test_the_digest_follows_the_ingredients_and_the_writer(monkeypatch):
    def label(ingredients):
        return labelled(Version("1.0"), 1, ingredients)

    first = label({"a": 1, "b": 2})
    assert label({"b": 2, "a": 1}) == first
    assert label({"a": 1, "b": 3}) != first
    monkeypatch.setattr(provenance, "WRITER_FORMAT", provenance.WRITER_FORMAT + 1)
    assert label({"a": 1, "b": 2}) != first


def test_a_later_revision_sorts_higher_and_still_meets_upstreams_pins():
    ninth, tenth = (labelled(Version("0.7.2"), revision, []) for revision in (9, 10))
    assert Version("0.7.2") < ninth < tenth
    assert tenth in SpecifierSet("==0.7.2,<=0.7.2")


@pytest.mark.parametrize("text", ["1.0", "1.0+cuda12", "1.0+jb.1", "1.0+xjb.1.p0123abcd"])
def test_other_labels_are_not_ours(text):
    assert not is_ours(Version(text))


def test_a_file_name_keeps_its_build_number_and_tags():
    name = with_version("a_b-1.0-2-cp311-none-win_amd64.whl", Version("1.0+jb.1.p0123abcd"))
    assert name == "a_b-1.0+jb.1.p0123abcd-2-cp311-none-win_amd64.whl"
    assert is_ours(parse_wheel_filename(name)[1])
