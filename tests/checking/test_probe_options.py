import ast
import tomllib

from jaxbuild.formats.catalog.checks import PROBES


def test_the_probes_type_the_options_that_recipes_may_give():
    body = ast.parse((PROBES / "protocol.py").read_text("utf-8")).body
    (options,) = (node for node in body if getattr(node, "name", "") == "Options")
    typed = {node.target.id for node in options.body if isinstance(node, ast.AnnAssign)}
    assert typed == tomllib.loads((PROBES / "options.toml").read_text("utf-8"))["options"].keys()
