"""The table of options agrees with the probes that read them."""

import tomllib

from jaxbuild.formats.catalog.checks import PROBES


def test_every_listed_option_is_read_by_a_probe():
    code = "".join(path.read_text(encoding="utf-8") for path in PROBES.rglob("*.py"))
    options = tomllib.loads((PROBES / "options.toml").read_text(encoding="utf-8"))["options"]
    assert [name for name in options if f'"{name}"' not in code.replace("'", '"')] == []
