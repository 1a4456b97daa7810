import pytest

from tests.helpers.wheels import members_of, write_zip

PURE = "py3-none-any"
POINTS = "demo-1.0.dist-info/entry_points.txt"
WHEEL = "demo-1.0.dist-info/WHEEL"


def test_a_member_that_differs_from_record(audit, pack):
    wheel = pack({"a.py": "1"}, PURE)
    write_zip(wheel, {**members_of(wheel), "a.py": "2"})
    assert audit(wheel).fault("record") == "demo: a.py differs from its hash or size in RECORD"


def test_a_label_that_only_the_file_name_has(audit, pack):
    wheel = pack({}, PURE)
    renamed = wheel.rename(wheel.with_name(f"demo-1.0+cuda12-{PURE}.whl"))
    assert "1.0+cuda12 and METADATA 1.0" in audit(renamed).fault("metadata")


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({}, {"requires": ["numpy>=1.x.*y"]}, "'numpy>=1.x.*y' is not valid"),
        ({}, {"requires_python": "three"}, "Requires-Python is not valid"),
        ({}, {"requires_python": ">=3.12", "tag": "cp311-none-any"}, "no CPython meets"),
        ({WHEEL: "Wheel-Version: 2.0\nTag: py3-none-any\n"}, {}, "Wheel-Version"),
        ({WHEEL: "Wheel-Version: 1.0\nTag: py3-none-win32\n"}, {}, "WHEEL says py3-none-win32"),
    ],
)
def test_metadata_that_installers_refuse(audit, pack, files, options, cause):
    assert cause in audit(pack(files, **{"tag": PURE, **options})).fault("metadata")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"demo-0.9.data/purelib/a.py": ""}, "would not be installed"),
        ({"demo-1.0.data/lib/a.py": ""}, "would not be installed"),
        ({"a.py": "", "demo-1.0.data/platlib/a.py": ""}, "over one another"),
        ({"demo/aux.py": ""}, "cannot be a name on Windows"),
        ({"demo/what?.txt": ""}, "cannot be a name on Windows"),
        ({"plugins/a.py": "", POINTS: "[jax_plugins]\nb = plugins.b\n"}, "names plugins.b"),
        ({POINTS: "no group"}, "cannot be read"),
        ({POINTS: "[console_scripts]\nx = other\n"}, "not of the form module:function"),
    ],
)
def test_members_that_install_wrongly(audit, pack, files, cause):
    assert cause in audit(pack(files, "py3-none-win_amd64")).fault("layout")


def test_a_sound_layout_passes(audit, pack):
    points = "[console_scripts]\nx = demo.aux:main [fast]\nz = other.tool:main\n[p]\ny = demo\n"
    files = {"demo/aux.py": "", "demo-1.0.data/purelib/demo/__init__.py": "", POINTS: points}
    assert audit(pack(files)).failed == {}
