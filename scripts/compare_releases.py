"""Print how the code of each function differs between two releases of jax.

Upstream's changelog names few of the wrong answers that a release fixes, and this shows the rest.
Docstrings, annotations, error messages and checks of arguments are left out, and so is the module
through which a name is reached. Functions are matched by name, so one may have moved.
"""

import argparse
import ast
import sys
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from fnmatch import fnmatchcase

from jaxbuild.formats.catalog.loading import load_catalog
from jaxbuild.support.errors import JaxbuildError
from jaxbuild.support.progress import Progress
from jaxbuild.tools.context import open_context
from jaxbuild.tools.patching.file_trees import Tree
from jaxbuild.workflows.patch.published import Members, Published

Functions = dict[tuple[str, str], list[str]]
"""The lines of each, by its file and its name."""

_NUMERICAL = ("numpy/*", "scipy/*", "third_party/*", "lax/*", "nn/*", "ops/*", "image/*", "random*")
_ARGUMENT_CHECKS = ("check_", "ensure_arraylike", "warn")


class _Essentials(ast.NodeTransformer):
    def __init__(self, modules: set[str]) -> None:
        self._modules = modules

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.decorator_list = []
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if not node.value:
            return None
        return self.visit_Assign(ast.Assign([node.target], node.value, lineno=node.lineno))

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if _checks_arguments(node.value) else self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_docstring = isinstance(node.value, ast.Constant)
        if is_docstring or _checks_arguments(node.value):
            return None
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def visit_If(self, node: ast.If) -> ast.AST | None:
        self.generic_visit(node)
        only_refuses = all(isinstance(statement, ast.Raise) for statement in node.body)
        return None if only_refuses and not node.orelse else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in self._modules:
            return ast.Name(node.attr)
        return self.generic_visit(node)


def _checks_arguments(node: ast.expr) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = ast.unparse(node.func).rpartition(".")[2]
    return name.lstrip("_").startswith(_ARGUMENT_CHECKS)


def functions_in(tree: Tree, globs: Sequence[str]) -> Functions:
    found = {}
    for path in tree.paths():
        is_wanted = any(fnmatchcase(path, f"jax/_src/{glob}") for glob in globs)
        if not (is_wanted and path.endswith(".py")):
            continue
        module = ast.parse(tree.read(path), path)
        aliases = [node for node in ast.walk(module) if isinstance(node, ast.alias)]
        essentials = _Essentials({alias.asname or alias.name for alias in aliases})
        for name, node in _definitions(module.body):
            found[path, name] = ast.unparse(essentials.visit(node)).splitlines()
    return found


def _definitions(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """With calls such as `ad.defjvp(sign_p, ...)`, which hold many of the derivatives."""
    for node in body:
        match node:
            case ast.FunctionDef():
                yield prefix + node.name, node
            case ast.ClassDef():
                yield from _definitions(node.body, f"{prefix}{node.name}.")
            case ast.Expr(ast.Call(func=function, args=[first, *_])) if "jvp" in ast.dump(function):
                yield f"the derivative of {ast.unparse(first)}", node


def differences(old: Functions, new: Functions) -> Iterator[str]:
    gone = {name: old[path, name] for path, name in old.keys() - new.keys()}
    for (path, name), lines in new.items():
        before = old.get((path, name)) or gone.get(name)
        if before and before != lines:
            yield f"\n## {name} in {path}"
            changes = list(unified_diff(before, lines, n=1, lineterm=""))
            yield from changes[3:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="such as 0.12.1")
    parser.add_argument("new", help="such as latest")
    parser.add_argument("globs", nargs="*", default=_NUMERICAL, help="paths from jax/_src/")
    options = parser.parse_args()
    catalog, found = load_catalog(), []
    with open_context(Progress(), None, (), offline=False) as context:
        published = Published(catalog.platform("linux-cpu"), catalog, context, context.host)
        for release in map(published.release_named, (options.old, options.new)):
            file = published.file(published.project, release)
            if not file:
                raise published.no_such(release)
            with Members(file, context.fetcher, context.cache, whole=True) as tree:
                found.append(functions_in(tree, options.globs))
    for line in differences(*found):
        print(line)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except JaxbuildError as error:
        sys.exit(f"{error.message}\n{error.remedy}")
    except SyntaxError as error:
        sys.exit(f"{error.filename} needs a newer Python than this one. Run the script with that.")
