import re
import shlex

import click
import pytest

from jaxbuild.cli.main import jaxbuild as root_command
from scripts.generate_docs import PAGES, ROOT, commands, filled
from tests.helpers.demo import write

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def example(page, label):
    return re.search(f"```{label}\n(.*?)```", text_of(ROOT / "docs" / page), re.DOTALL)[1]


@each_page
def test_generated_parts_are_current(page):
    assert text_of(page) == filled(page), "run scripts/generate_docs.py"


def test_every_option_and_key_has_a_description():
    """The generator already stops at a key of a recipe or a patch that has none."""
    rows = re.findall(r"(?m)^\| `(--.*?)` \| (.*) \|$", commands())
    assert len(rows) > 80
    assert [option for option, meaning in rows if not re.match(r"[A-Z].*\.", meaning)] == []


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\((docs/[\w/-]+\.md)", text_of(ROOT / "README.md"))
    assert {ROOT / name for name in linked} == {page for page in PAGES if page.parent != ROOT}


def test_every_example_names_real_commands_options_and_platforms(jaxbuild):
    platforms = {p["name"] for p in jaxbuild("list", "--json").json["platforms"]}
    manual = "\n".join(map(text_of, PAGES)).replace("\\\n", " ")
    lines = re.findall(r"^(?: {4}|\$ )?jaxbuild ((?:[a-z]+ )+[-.\w]*[-./].*)", manual, re.MULTILINE)
    blocks = "".join(re.findall(r"(?ms)^```.*?^```|^ {4}[^\n]*", manual))
    examples = [shlex.split(line, comments=True) for line in lines if line in blocks]
    assert len(examples) > 15
    for words in examples:
        command = root_command
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        options, _, _ = command.make_parser(click.Context(command)).parse_args(words)
        if "platform" in options and "recipes" not in options:
            assert options["platform"] in {*platforms, "auto"}


@pytest.mark.registry
def test_the_example_recipe_plans_a_libtpu_nightly(jaxbuild, tmp_path):
    write(
        tmp_path / "my-recipes/tpu.toml",
        example("writing-a-recipe.md", 'toml title="my-recipes/tpu.toml"'),
    )
    plan = jaxbuild(*example("writing-a-recipe.md", "sh").split()[1:], "--json").json
    assert plan["wheels"][-1]["version"] == "0.0.25.dev20251012+nightly"
    assert "override-libtpu" in plan["wheels"][0]["patches"]


def test_the_readme_counts_the_known_bugs_of_the_default_release(jaxbuild):
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    claim = re.search(r"Stock jax ([\d.]+), .*? has (\d+) .*? Our wheels have (\d+) of", readme)
    bugs = jaxbuild("bugs", "--jax", claim[1], "--platform", "linux-cpu", "--json").json["bugs"]
    still_open = [bug for bug in bugs if bug["status"] == "open"]
    assert (len(bugs), len(still_open)) == (int(claim[2]), int(claim[3]))
    assert "ordinary" not in {bug["reach"] for bug in still_open}
