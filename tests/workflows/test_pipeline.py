import ast
from pathlib import Path

import jaxbuild

PACKAGE = Path(jaxbuild.__file__).parent
PIPELINE = PACKAGE / "workflows" / "pipeline.py"
STEPS = {"plan_for", "make_wheels", "drive"}


def names_used_in(path):
    """What it imports by name, and what it takes from a module."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
    return names


def test_commands_plan_make_and_run_only_through_the_pipeline():
    paths = [PACKAGE / "backend.py"]
    for folder in ("cli", "workflows"):
        paths += (PACKAGE / folder).rglob("*.py")
    users = {}
    for path in paths:
        used = names_used_in(path) & {*STEPS, "Driver"}
        if used:
            users[path] = used
    assert users == {PIPELINE: STEPS}
