"""What holds for every message and every page of help."""

import ast
import re
import tomllib
from pathlib import Path

import click
import pytest

from jaxbuild.cli.main import jaxbuild as root_command
from jaxbuild.formats.project_file import Project

ROOT = Path(__file__).parents[2]
# A URL that has such a path is no file of ours.
PAGE = re.compile(r"(?<![\w/.-])(docs/[\w/-]+|[\w-]+\.md\b)")


def texts_in(path):
    """Every string but the docstrings, which only a reader of the source sees."""
    source = path.read_text("utf-8")
    if not PAGE.search(source):
        return []
    if path.suffix == ".toml":
        return [str(tomllib.loads(source))]
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]


def commands_under(context):
    yield context
    if isinstance(context.command, click.Group):
        for name in context.command.list_commands(context):
            command = context.command.get_command(context, name)
            yield from commands_under(click.Context(command, context, name))


@pytest.mark.parametrize("folder", ["builder", "recipes", "patches"])
def test_no_message_points_to_a_page_that_an_installed_user_lacks(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".toml")]
    assert len(files) > 50
    assert [(p.name, text) for p in files for text in texts_in(p) if PAGE.search(text)] == []


def test_every_page_of_help_has_all_its_options_and_fits_80_columns():
    for context in commands_under(click.Context(root_command, None, "jaxbuild", terminal_width=78)):
        page = context.get_help()
        assert not PAGE.search(page), context.command_path
        assert max(map(len, page.splitlines())) <= 80, context.command_path
        for option in context.command.params:
            if isinstance(option, click.Option) and not option.hidden:
                assert re.search(rf"^  (-\w, )?{option.opts[-1]}\b", page, re.MULTILINE)


def test_the_example_in_the_error_for_a_missing_project_file_is_one(jaxbuild):
    example = jaxbuild("build", "--json").json["error"]["remedy"].partition("\n")[2]
    Path("jaxbuild.toml").write_text(example)
    assert len(Project.read(Path("jaxbuild.toml"), {}).sets) == 1
