"""What a source tree pins: its version, its Bazel and its dependencies. Nothing in it is run."""

import ast
import base64
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.support.text import read_text

_VERSION = re.compile(r"""^(?:_version|__version__)\b[^=\n]*= *["']([^"']+)["']""", re.MULTILINE)
_BAZEL_HASH = re.compile(r'file="(bazel-[^"]+)",\s*sha256=[\s(]*"([0-9a-f]{64})"')
_OLDEST_BAZEL = re.compile(r"\bversion >= \((\d+), (\d+), (\d+)\)")
_RULES = ("http_archive", "tf_http_archive", "archive_override")
_UNDERSTOOD = frozenset(
    "name module_name url urls sha256 integrity strip_prefix type "  # noqa: SIM905
    "patch_file patches patch_strip patch_args patch_tool".split()
)


@dataclass(frozen=True)
class Pin:
    """A dependency, as the tree would have Bazel fetch it."""

    name: str
    archive: Artifact
    strip_prefix: str
    patches: tuple[Path, ...]
    """Upstream's own. Bazel skips them once a folder takes the archive's place."""
    further_steps: tuple[str, ...]
    """The rule's other attributes, such as patch_cmds, which only Bazel can carry out."""


def version_of(tree: Path, files: Iterable[str]) -> Version | None:
    for text in _texts(tree, files):
        if match := _VERSION.search(text):
            with suppress(InvalidVersion):
                return Version(match[1])
    return None


def bazel_version(tree: Path) -> str | None:
    for text in _texts(tree, [".bazelversion"]):
        words = text.split()
        if words:
            return words[0]
    return None


def bazel_hashes(tree: Path, files: Iterable[str]) -> dict[str, str]:
    """The sha256 of each Bazel that the tree's build script would download, by file name."""
    hashes: dict[str, str] = {}
    for text in _texts(tree, files):
        hashes.update(_BAZEL_HASH.findall(text))
    return hashes


def oldest_bazel(tree: Path, files: Iterable[str]) -> Version | None:
    """The script passes over an older one without a word, and downloads its own."""
    for text in _texts(tree, files):
        match = _OLDEST_BAZEL.search(text)
        if match:
            return Version(".".join(match.groups()))
    return None


def read_pin(tree: Path, name: str, *, bzlmod: bool) -> Pin | None:
    """The archive that the tree names for this repository, however `name` is spelled."""
    own = [f"third_party/{name}/revision.bzl", f"third_party/{name}/workspace.bzl"]
    files = ["MODULE.bazel", *own] if bzlmod else ["WORKSPACE.bazel", "WORKSPACE", *own]
    statements: list[ast.stmt] = []
    nodes: list[ast.AST] = []
    for module in _parse_all(_texts(tree, files)):
        statements += module.body
        nodes += ast.walk(module)
    constants: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=target)], value=value):
                constants[target] = _evaluate(value, constants)
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _RULES:
            given = {str(word.arg): _evaluate(word.value, constants) for word in node.keywords}
            called = str(given.get("name") or given.get("module_name"))
            if canonicalize_name(called) == canonicalize_name(name):
                return _pin(tree, called, given)
    return None


def _pin(tree: Path, name: str, given: Mapping[str, Any]) -> Pin | None:
    urls = tuple(given.get("urls") or ())
    if not urls and given.get("url"):
        urls = (given["url"],)
    sha256, integrity = given.get("sha256"), str(given.get("integrity"))
    with suppress(ValueError):
        if not sha256 and integrity.startswith("sha256-"):
            sha256 = base64.b64decode(integrity.removeprefix("sha256-")).hex()
    if not urls or not re.fullmatch("[0-9a-f]{64}", str(sha256)):
        return None
    last = re.sub(r"[^\w.-]", "-", urls[-1].rpartition("/")[2])
    labels = given.get("patch_file") or given.get("patches") or []
    return Pin(
        name,
        Artifact(f"{name}-{last}", sha256, urls),
        given.get("strip_prefix") or "",
        tuple(tree / label.lstrip("@/:").replace(":", "/") for label in labels),
        tuple(key for key, value in given.items() if key not in _UNDERSTOOD or value is None),
    )


def _evaluate(node: ast.expr, constants: Mapping[str, Any]) -> Any:
    """The little of Starlark that pins are written in. Anything else gives None."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name) if constants.get(name) is not None:
                return constants[name]
            case ast.List(elts=items):
                return [value(item) for item in items]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return value(left) + value(right)
            case ast.Subscript(value=text, slice=ast.Slice(lower=None, upper=ast.expr() as end)):
                return value(text)[: value(end)]
            case ast.Call(func=ast.Attribute(value=text, attr="format"), args=args, keywords=words):
                named = {str(word.arg): value(word.value) for word in words}
                return str.format(value(text), *map(value, args), **named)
            case ast.Call(func=ast.Name(id="tf_mirror_urls"), args=[url]):
                return [value(url)]
        raise ValueError(node)

    try:
        return value(node)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None


def _parse_all(texts: Iterable[str]) -> Iterator[ast.Module]:
    for text in texts:
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(text)
        except (SyntaxError, ValueError):
            continue  # Bazel will say what is wrong with it.
        yield module


def _texts(tree: Path, files: Iterable[str]) -> Iterator[str]:
    return (read_text(tree / file) for file in files if (tree / file).is_file())
