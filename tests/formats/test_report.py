"""Reading reports: those of the first release, of later ones, and those that cannot be true."""

import pytest

from jaxbuild.formats.report import Check, WheelRecord


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("audit-libraries", "audit"),
        ("patch:cusparse-gtsv", "patch"),
        ("install", "install"),
        ("require", "require"),
        ("build", "build"),
        ("solve", "probe"),
        ("requirements", "probe"),
    ],
)
def test_a_check_of_the_first_release_gets_its_kind(name, kind):
    stored = {"name": name, "status": "passed", "evidence": "inspected", "detail": ""}
    assert Check.model_validate(stored).kind == kind
    assert Check.model_validate(stored | {"kind": "later"}).kind == "later"


def test_a_route_of_a_later_release_is_read():
    stored = {"name": "a", "version": "1", "file": "a.whl", "sha256": None, "route": "later"}
    assert WheelRecord.model_validate(stored).route == "later"
