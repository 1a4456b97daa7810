"""The command that drives a build, and the `{placeholders}` in it."""

import re
from collections.abc import Collection, Iterable, Mapping

from jaxbuild.catalog.source import Era, Source
from jaxbuild.errors import BadInput
from jaxbuild.support.text import suggest

_PLACEHOLDER = re.compile(r"\{([a-z][a-z0-9_]*)\}")
_PEP_517 = ("-I", "-m", "build", "--wheel", "--no-isolation", "--outdir={output_path}")


def command_for(source: Source, era: Era | None, facts: Collection[str]) -> list[str]:
    if not era:
        return ["{python}", *_PEP_517, *source.arguments]
    chosen = (group for condition, group in era.arguments.items() if _holds(condition, facts))
    arguments = [argument for group in chosen for argument in group]
    return ["{python}", source.script, *arguments, *source.arguments]


def _holds(condition: str, facts: Collection[str]) -> bool:
    return all(
        (word.removeprefix("!") in {"always", *facts}) != word.startswith("!")
        for word in condition.split()
    )


def fill(templates: Iterable[str], values: Mapping[str, str]) -> tuple[str, ...]:
    """Placeholders that `values` lacks stay as they are."""
    return tuple(_PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), text) for text in templates)


def check_placeholders(templates: Iterable[str], known: Collection[str]) -> None:
    for text in templates:
        for name in _PLACEHOLDER.findall(text):
            if name not in known:
                raise BadInput(
                    f"The recipe's '{text}' has a placeholder, {{{name}}}, that nothing fills.",
                    suggest(name, known),
                )
