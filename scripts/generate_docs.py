"""Fill in the parts of the docs that come from the recipes, the models and the command line."""

import ast
import inspect
import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import click
import yaml
from packaging.version import Version

from jaxbuild.cli.catalog_commands import HEADINGS, best_proven, platform_rows, schema_of
from jaxbuild.cli.main import jaxbuild
from jaxbuild.formats import report
from jaxbuild.formats.catalog.bugs import Bug, BugFile, load_bugs
from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.formats.catalog.patches import Patch, PatchFile
from jaxbuild.formats.catalog.recipes import Recipe
from jaxbuild.tools.known_failures import PIP, load_failures

ROOT = Path(__file__).resolve().parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SHARED_BY = 4
_TYPES = {"array": "list", "object": "table"}
_CHECKING = ROOT / "builder/jaxbuild/checking"
_PROBES = ROOT / "recipes/probes"
# The modules whose docstrings give the method of each check, after their first paragraph.
_METHODS = {
    "The audit": [
        _CHECKING / f"audit/{name}.py"
        for name in ("set_audit", "libraries", "suppliers", "vendor_code")
    ],
    "The kernels": [_PROBES / "probe_kernels.py"],
    "CUDA with no GPU": [_PROBES / "probe_cuda.py"],
    "NVIDIA's libraries": [_CHECKING / "vendor_libraries.py"],
    "Neuron": [_PROBES / "probe_nki.py"],
    "Known bugs": [_CHECKING / "known_bugs.py"],
    "Patched modules": [_CHECKING / "patched_modules.py"],
    "Wheels from conda-forge": [_PROBES / "probe_cxx.py"],
    "Conformance": [_CHECKING / "conformance.py"],
    "Numerics": [_CHECKING / "numerics.py"],
}
_RECORDS: dict[str, type[report.Record]] = {
    "The report": report.Report,
    "Each of `wheels`": report.WheelRecord,
    "Each of a wheel's `inputs`": report.InputRecord,
    "A wheel's `source`": report.SourceRecord,
    "Each of `dependencies`": report.Dependency,
    "`known_bugs`": report.KnownBugs,
    "Each of `checks`": report.Check,
    "A check's `conformance`": report.Conformance,
    "Each of its `operations`": report.Operation,
    "A check's `numerics`": report.Numerics,
}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |\n" for line in lines
    )


def prose(text: str) -> str:
    """Plain text as Markdown. What is in backticks stays code, and each paragraph is one line."""
    pieces = re.split(r"(`[^`]*`)", inspect.cleandoc(text).replace("\b", ""))
    pieces[::2] = [re.sub(r"[*\\\[]|\b_", r"\\\g<0>", p).replace("<", "&lt;") for p in pieces[::2]]
    return "\n\n".join(" ".join(part.split()) for part in "".join(pieces).split("\n\n"))


def in_code(words: Iterable[object]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def platforms() -> str:
    catalog = load_catalog()
    best = (best_proven(catalog.recipes_for(platform)) for platform in catalog.platforms)
    rows = ((f"`{r.platform}`", r.summary, r.proof.evidence or r.proof.level) for r in best)
    return table(("Platform", "For", "Evidence"), rows)


def recipes() -> str:
    rows = platform_rows(load_catalog())
    return table(HEADINGS, ([f"`{name}`", f"`{span}`", *rest] for name, span, *rest in rows))


def bugs() -> str:
    patches = list(load_catalog().patches.values())
    rows: dict[str, list[list[str]]] = {}
    for bug in load_bugs().bugs.values():
        rows.setdefault(f"`{bug.module}` (group `{bug.group}`)", []).append(_bug_row(bug, patches))
    headings = ("Function", "What is wrong", "Input", "Releases", "Patch")
    return "\n".join(f"### {title}\n\n{table(headings, rows[title])}" for title in sorted(rows))


def _bug_row(bug: Bug, patches: Sequence[Patch]) -> list[str]:
    spec = bug.spec
    functions = ", ".join(f"`{name.strip()}`" for name in spec.function.split(","))
    summary = " ".join(spec.summary.split())
    if spec.platforms != ("*",):
        summary += f" Only on `{'`, `'.join(spec.platforms)}`."
    if spec.link:
        summary += f" [Report]({spec.link})"
    affected = [release for release in load_bugs().measured if release in spec.releases]
    fixes = []
    for patch in patches:
        if bug.name not in patch.spec.fixes:
            continue
        fix = f"[`{patch.name}`]({_file_of(patch)})"
        covered = [release for release in affected if patch.is_for_release(release)]
        if covered != affected:
            fix += f" for {_spans(covered)}"
        fixes.append(fix)
    return [functions, summary, spec.reach, _spans(affected), ", ".join(fixes) or "open"]


def _spans(releases: Sequence[Version]) -> str:
    spans = []
    for is_inside, run in groupby(load_bugs().measured, releases.__contains__):
        first, *later = run
        if is_inside:
            spans.append(f"{first} to {later[-1]}" if later else str(first))
    return ", ".join(spans)


def _file_of(patch: Patch) -> str:
    return f"../../{patch.folder.relative_to(ROOT).as_posix()}/patch.toml"


def patches() -> str:
    sections = []
    for patch in load_catalog().patches.values():
        if patch.group:
            continue
        spec = patch.spec
        edited = dict.fromkeys(f"{edit.target} {edit.versions}" for edit in spec.edits)
        facts = [
            f"Platforms: {in_code(spec.platforms) or 'those whose recipe lists it'}.",
            f"Edits: {in_code(edited)}.",
            f"[The patch]({_file_of(patch)}).",
        ]
        if spec.upstream:
            facts.append(f"[Upstream's report]({spec.upstream}).")
        summary = f"**{prose(spec.summary.rstrip('.'))}.**"
        sections.append(f"## {patch.name}\n\n{summary}\n\n{prose(spec.why)}\n\n{' '.join(facts)}\n")
    return "\n".join(sections)


def errors() -> str:
    def named(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda word: PIP.get(word[1], word[1].upper()), text)

    sections = []
    for name, failure in load_failures().items():
        phrases = in_code(named(phrase).replace("`", "'") for phrase in failure.phrases)
        advice = prose(named(f"{failure.cause} {failure.remedy}"))
        if failure.source:
            advice += f" [A report]({failure.source})."
        sections.append(f"## {name}\n\n{phrases}\n\n{advice}\n")
    return "\n".join(sections)


def checks() -> str:
    sections = []
    for heading, modules in _METHODS.items():
        sections.append(f"## {heading}\n")
        for module in modules:
            docstring = ast.get_docstring(ast.parse(module.read_bytes())) or ""
            _, method = docstring.split("\n\n", 1)
            sections.append(prose(method) + "\n")
    return "\n".join(sections)


def tolerances() -> str:
    """The probes' modules import each other by bare names, so this one is read and not imported."""
    source = (_PROBES / "conformance_comparison.py").read_text(encoding="utf-8")
    values = ast.literal_eval(source.split("TOLERANCES = ")[1].split("}")[0] + "}")
    return table(("dtype", "Relative error allowed"), [(k, f"{v:g}") for k, v in values.items()])


def workflow_inputs() -> str:
    sections = []
    for name in ("build.yml", "nightly.yml"):
        workflow = yaml.safe_load((ROOT / ".github/workflows" / name).read_bytes())
        inputs = workflow[True]["workflow_call"]["inputs"]  # YAML reads the key `on` as true.
        rows = [(f"`{k}`", _default_of(v), prose(v["description"])) for k, v in inputs.items()]
        sections.append(f"## {name}\n\n{table(('Input', 'Default', 'Meaning'), rows)}")
    return "\n".join(sections)


def report_keys() -> str:
    sections = []
    for heading, model in _RECORDS.items():
        meanings = _attribute_docstrings(model)
        stored = {name: field for name, field in model.model_fields.items() if not field.exclude}
        keys = {field.alias or name: meanings.get(name) for name, field in stored.items()}
        plain = in_code(key for key, meaning in keys.items() if not meaning)
        rows = [(f"`{key}`", prose(meaning)) for key, meaning in keys.items() if meaning]
        others = f"\nThe other keys are {plain}.\n" if plain else ""
        sections.append(f"### {heading}\n\n{table(('Key', 'Meaning'), rows)}{others}")
    return "\n".join(sections)


def _attribute_docstrings(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    found = {}
    for statement, following in pairwise(ast.iter_child_nodes(definition)):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            found[ast.unparse(statement.target)] = ast.literal_eval(following.value).replace(
                "None", "Null"
            )
    return found


def eras() -> str:
    script = tomllib.loads((ROOT / "recipes/parts/source-script.toml").read_text(encoding="utf-8"))
    rows = []
    for era in script["source"]["eras"]:
        fetched = [name for name in ("python", "cuda", "compiler") if era.get(f"own_{name}")]
        rows.append((era["name"], f"`{era['versions']}`", ", ".join(fetched) or "nothing"))
    return table(("Era", "jaxlib", "Of the toolchain, Bazel downloads"), rows)


def commands() -> str:
    contexts = list(_leaves(click.Context(jaxbuild, info_name="jaxbuild")))
    every = [option for context in contexts for option in _options(context)]
    shared = {option: None for option in every if every.count(option) >= _SHARED_BY}
    text = "### Options of several commands\n\n" + table(("Option", "Meaning"), shared)
    for context in contexts:
        command, options = context.command, _options(context)
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)[1:]])
        text += f"\n### `{usage}`\n\n{prose(command.help or '')}"
        if command.epilog:
            text += f"\n\n{prose(command.epilog)}"
        if common := " ".join(option[0] for option in options if option in shared):
            text += f"\n\nIt takes {in_code(re.findall(r'--[a-z-]+', common))}."
        own = [option for option in options if option not in shared]
        text += "\n\n" + table(("Option", "Meaning"), own) if own else "\n"
    return text


def _leaves(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    if not isinstance(group, click.Group):
        yield context
        return
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if command and not command.hidden:
            yield from _leaves(click.Context(command, context, name))


def _options(context: click.Context) -> list[tuple[str, str]]:
    options = (p for p in context.command.params if isinstance(p, click.Option))
    records = filter(None, (option.get_help_record(context) for option in options))
    return [(f"`{name}`", prose(meaning)) for name, meaning in records]


def keys(schema: dict[str, Any]) -> str:
    """A section for each table of a TOML format. A table that is used twice is described once."""
    described: dict[str, str] = {}

    def sections(model: dict[str, Any], heading: str) -> Iterator[str]:
        rows, inner = [], []
        for key, field in model["properties"].items():
            meaning, tables = field["description"], list(_tables_in(field, key))
            for name, path in tables:
                path = f"{heading.strip('[]`')}.{path}" if heading else path
                if name in described:
                    meaning += f" The keys are those of {described[name]}."
                    continue
                kind = schema["$defs"][name]["properties"].get("kind", {}).get("const")
                described[name] = f"`[[{path}]]`" if "items" in field else f"`[{path}]`"
                inner.append((name, f' with `kind = "{kind}"`' if kind else ""))
            default = "required" if key in model.get("required", ()) else _default_of(field)
            rows.append((f"`{key}`", _type_of(field), default, meaning))
        yield table(("Key", "Type", "Default", "Meaning"), rows)
        for name, condition in inner:
            about = " ".join(schema["$defs"][name]["description"].split())
            yield f"### {described[name]}{condition}\n\n{about}\n"
            yield from sections(schema["$defs"][name], described[name])

    return "\n".join(sections(schema, ""))


def _forms(field: dict[str, Any]) -> list[dict[str, Any]]:
    forms = field.get("anyOf") or field.get("oneOf") or [field]
    return [form for form in forms if form.get("type") != "null"]


def _tables_in(field: dict[str, Any], path: str) -> Iterator[tuple[str, str]]:
    """The name of each model that the field can hold, and the path of its table."""
    for form in _forms(field):
        named = [form.get("additionalProperties"), *form.get("patternProperties", {}).values()]
        if "$ref" in form and not form["$ref"].endswith("/JsonValue"):
            yield form["$ref"].rpartition("/")[2], path
        elif "items" in form:
            yield from _tables_in(form["items"], path)
        for value in filter(None, named):
            yield from _tables_in(value, f"{path}.NAME")


def _type_of(field: dict[str, Any]) -> str:
    words = []
    for form in _forms(field):
        if choices := form.get("enum") or ("const" in form and [form["const"]]):
            words += [f"`{json.dumps(choice)}`" for choice in choices]
        else:
            words.append(_TYPES.get(kind := form.get("type", "object"), kind))
    return " or ".join(words)


def _default_of(field: dict[str, Any]) -> str:
    default = field.get("default")
    return "" if default in (None, "", []) else f"`{json.dumps(default)}`"


def project_keys() -> str:
    schema = schema_of("project")
    fields = schema["properties"].items()
    rows = ((f"`{key}`", _type_of(field), field["description"]) for key, field in fields)
    return table(("Key", "Type", "Meaning"), rows)


def filled(page: Path) -> str:
    parts = {
        "platforms": platforms,
        "recipes": recipes,
        "bugs": bugs,
        "patches": patches,
        "errors": errors,
        "checks": checks,
        "tolerances": tolerances,
        "eras": eras,
        "commands": commands,
        "workflow_inputs": workflow_inputs,
        "report_keys": report_keys,
        "bug_keys": lambda: keys(BugFile.model_json_schema()),
        "recipe_keys": lambda: keys(Recipe.model_json_schema()),
        "patch_keys": lambda: keys(PatchFile.model_json_schema()),
        "project_keys": project_keys,
    }
    return _BLOCK.sub(lambda m: m[1] + parts[m[2]]() + m[3], page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8", newline="\n")
