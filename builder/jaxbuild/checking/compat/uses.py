"""Finding where a file uses jax, by following its statements in the order in which they run."""

import ast
import builtins
import re
from collections import ChainMap, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from jaxbuild.checking.compat.sources import Cell
from jaxbuild.formats.jax_names import NameTable, Reference, Releases

_CATCH_ALL = ("Exception", "BaseException")
# A call to one of these asks what jax has.
_INSPECTS = ("hasattr", "getattr", "dir", "vars", "find_spec", "signature", "getfullargspec")
# A name such as JAX_GE_0_5 or _IS_OLD_JAX, which another file has worked out.
_SOUNDS_LIKE_A_VERSION = re.compile(
    r"(?i)(jax|xla).*(version|\d)|version.*jax|(old|new|legacy)\w*jax|jax_(has|supports)"
)


@dataclass(frozen=True)
class Use:
    """A place that fails in some releases."""

    cell: int | None
    line: int
    reference: Reference
    name: str
    """The part of the reference at which they fail."""
    fails_in: Releases
    having: Releases
    on_import: bool


@dataclass(frozen=True)
class _Binding:
    """What a variable holds."""

    parts: tuple[str, ...] = ()
    """The name in jax. It is empty for anything else."""
    holds: Releases = 0
    """The releases in which the line that set it works."""
    tells_release: bool = False
    """Its value depends on the release of jax."""
    function: "_Function | None" = None


_OTHER = _Binding()
_Scope = ChainMap[str, _Binding]


@dataclass(frozen=True)
class _Place:
    """How the statements at hand come to run."""

    scope: _Scope
    cell: int | None
    reached: Releases
    """The releases in which they surely run. There are none under a test of the version."""
    on_import: bool = True
    caught: frozenset[str] = frozenset()
    is_conditional: bool = False
    """A variable that they set may instead keep its earlier value."""
    outer: _Scope | None = None
    """In a class body, the scope that its methods see."""
    in_function: bool = False


@dataclass
class _Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    place: _Place
    calls: list[_Place] = field(default_factory=list)
    """The places in this file that call it by its name."""


class Scanner:
    """It gathers the uses of one file."""

    def __init__(self, table: NameTable) -> None:
        self.uses: list[Use] = []
        self.mentioned: set[str] = set()
        """Every name of jax that the file has, guarded or not."""
        self.assigned: set[str] = set()
        """The names that it adds to jax, as in `jax.tree_map = jax.tree.map`."""
        self._table = table
        self._functions: deque[_Function] = deque()
        self._stars: list[_Binding] = []
        self._lazy_annotations = False
        self._failing: Releases = 0
        """The releases in which the `try` block at hand has failed so far."""

    def scan(self, cells: Iterable[Cell]) -> None:
        scope: _Scope = ChainMap()
        for cell in cells:
            self._block(cell.tree.body, _Place(scope, cell.number, self._table.everything))
        # A function's body sees the variables as they are once the code around it has run.
        while self._functions:
            called = (each for each in self._functions if _is_called_on_import(each))
            function = next(called, self._functions[0])
            self._functions.remove(function)
            self._function_body(function)

    def _block(self, statements: Sequence[ast.stmt], place: _Place) -> None:
        for statement in statements:
            self._statement(statement, place)
            if self._leaves_for_some_releases(statement, place):
                place = replace(place, reached=0)

    def _leaves_for_some_releases(self, statement: ast.stmt, place: _Place) -> bool:
        """Such as `if hasattr(jax, "new"): return jax.new()`, which guards what follows it."""
        match statement:
            case ast.If(test, [*_, last], orelse) if _leaves(last) or any(map(_leaves, orelse)):
                return self._tells_release(test, place)
            case ast.Try([*_, last] as body, [_, *_]) if _leaves(last):
                return any(self._mentions_jax(each, place) for each in body)
        return False

    def _statement(self, node: ast.stmt, place: _Place) -> None:
        match node:
            case ast.Import():
                self._import(node, place)
            case ast.ImportFrom():
                self._import_from(node, place)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._decorate(node.decorator_list, place)
                self._bind(node.name, self._define(node, place), place)
            case ast.ClassDef():
                self._class(node, place)
            case ast.Assign(targets, value):
                self._assign(targets, value, place)
            case ast.AnnAssign(target, annotation, value):
                if not (place.in_function or self._lazy_annotations):
                    self._expression(annotation, place)
                if value:
                    self._assign([target], value, place)
            case ast.If():
                self._if(node, place)
            case ast.Try() | ast.TryStar():
                self._try(node, place)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    self._expression(item, place)
                    if _last_name(item.context_expr) in ("suppress", "raises", "assertRaises"):
                        place = replace(place, caught=place.caught | _names(item.context_expr))
                self._block(body, place)
            case ast.For(target, items, body, orelse) | ast.AsyncFor(target, items, body, orelse):
                self._expression(items, place)
                self._expression(target, place)
                self._block(body + orelse, replace(place, is_conditional=True))
            case _ if type(node).__name__ != "TypeAlias":  # That is worked out only on demand.
                self._children(node, place)

    def _children(self, node: ast.AST, place: _Place) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._statement(child, replace(place, is_conditional=True))
            else:
                self._expression(child, place)

    # Imports and variables.

    def _import(self, node: ast.Import, place: _Place) -> None:
        for alias in node.names:
            parts = tuple(alias.name.split("."))
            binding = _OTHER
            if parts[0] == "jax":
                reference = Reference(parts, modules=len(parts))
                holds = self._use(reference, alias.lineno, place, "ModuleNotFoundError")
                binding = _Binding(parts, holds)
                if not alias.asname:
                    binding = _Binding(("jax",), self._table.everything)
            self._bind(alias.asname or parts[0], binding, place)

    def _import_from(self, node: ast.ImportFrom, place: _Place) -> None:
        module = tuple((node.module or "").split("."))
        if module == ("__future__",):
            self._lazy_annotations |= any(alias.name == "annotations" for alias in node.names)
        if node.level or module[0] != "jax":
            for alias in node.names:
                self._bind(alias.asname or alias.name, _OTHER, place)
            return
        holds = self._use(Reference(module, len(module)), node.lineno, place, "ModuleNotFoundError")
        for alias in node.names:
            if alias.name == "*":
                self._stars.append(_Binding(module, holds))
                continue
            parts = (*module, alias.name)
            reference = Reference(parts, len(module))
            has_it = self._use(reference, alias.lineno, place, "ImportError", within=holds)
            self._bind(alias.asname or alias.name, _Binding(parts, has_it), place)

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr, place: _Place) -> None:
        self._expression(value, place)
        binding = self._resolve(value, place)
        if binding.parts:
            holds = binding.holds & ~self._table.lacking(Reference(binding.parts))
            binding = replace(binding, holds=holds)
        elif isinstance(value, ast.Constant) and place.is_conditional:
            if value.value is None:  # As in `except ImportError: jax = None`.
                targets = [each for each in targets if not self._resolve(each, place).parts]
            is_flag = place.reached != self._table.everything or bool(place.caught)
            binding = _Binding(tells_release=is_flag and self._failing != 0)
        else:
            binding = _Binding(tells_release=self._tells_release(value, place))
        for target in targets:
            if isinstance(target, ast.Name):
                self._bind(target.id, binding, place)
                continue
            self._expression(target, place)
            if binding.tells_release and isinstance(target, ast.Tuple):
                for name in _names(target):
                    self._bind(name, _Binding(tells_release=True), place)

    def _bind(self, name: str, binding: _Binding, place: _Place) -> None:
        earlier = place.scope.maps[0].get(name)
        if place.is_conditional and earlier:
            if earlier.parts == binding.parts:
                holds = earlier.holds | binding.holds
                tells_release = earlier.tells_release or binding.tells_release
                binding = replace(binding, holds=holds, tells_release=tells_release)
            else:  # Either may be the one that counts.
                binding = _OTHER
        if binding.parts and not place.reached:
            # The test that guards this line may also guard each use of the variable.
            binding = replace(binding, holds=binding.holds if len(binding.parts) < 3 else 0)
        place.scope[name] = binding

    def _resolve(self, node: ast.expr, place: _Place) -> _Binding:
        """What a name, or a chain of attributes, stands for."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return _OTHER
        binding = place.scope.get(node.id) or self._from_star(node.id, place)
        if not attributes:
            return binding
        return _Binding((*binding.parts, *attributes), binding.holds) if binding.parts else _OTHER

    def _from_star(self, name: str, place: _Place) -> _Binding:
        # Another `import *`, or Python itself, may supply the name.
        if not self._stars or "*" in place.scope or hasattr(builtins, name):
            return _OTHER
        found = []
        for star in self._stars:
            if self._table.history(".".join((*star.parts, name))):
                found.append(_Binding((*star.parts, name), star.holds))
        return found[0] if len(found) == 1 else _OTHER

    # Functions and classes.

    def _define(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, place: _Place
    ) -> _Binding:
        evaluated = [*node.args.defaults, *node.args.kw_defaults]
        if not (self._lazy_annotations or isinstance(node, ast.Lambda)):
            evaluated += [parameter.annotation for parameter in _parameters(node.args)]
            evaluated.append(node.returns)
        for expression in filter(None, evaluated):
            self._expression(expression, place)
        function = _Function(node, place)
        self._functions.append(function)
        return _Binding(function=function)

    def _function_body(self, function: _Function) -> None:
        node, defined = function.node, function.place
        scope = defined.scope if defined.outer is None else defined.outer
        scope = scope.new_child({parameter.arg: _OTHER for parameter in _parameters(node.args)})
        place = _Place(scope, defined.cell, defined.reached, on_import=False, in_function=True)
        if isinstance(node, ast.Lambda):
            self._expression(node.body, place)
            return
        if any(self._tells_release(decorator, defined) for decorator in node.decorator_list):
            place = replace(place, reached=0)  # Such as pytest.mark.skipif.
        if function.calls and all(not call.reached or call.caught for call in function.calls):
            place = replace(place, reached=0)
        self._block(node.body, replace(place, on_import=_is_called_on_import(function)))

    def _class(self, node: ast.ClassDef, place: _Place) -> None:
        self._decorate(node.decorator_list, place)
        for expression in (*node.bases, *node.keywords):
            self._expression(expression, place)
        outer = place.scope if place.outer is None else place.outer
        body = replace(place, scope=outer.new_child(), outer=outer)
        self._block(node.body, replace(body, is_conditional=False, in_function=False))
        self._bind(node.name, _OTHER, place)

    def _decorate(self, decorators: Sequence[ast.expr], place: _Place) -> None:
        for decorator in decorators:
            if isinstance(decorator, ast.Call):
                self._expression(decorator, place)
            else:
                self._call(decorator, [ast.Constant(None)], [], place)

    # Guards.

    def _if(self, node: ast.If, place: _Place) -> None:
        match node.test:
            case ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING"):
                self._block(node.orelse, place)
                return
            case ast.UnaryOp(ast.Not(), test) if _last_name(test) == "TYPE_CHECKING":
                self._block(node.body, place)
                return
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                self._block(node.body, replace(place, on_import=False))
                self._block(node.orelse, place)
                return
        self._expression(node.test, place)
        inner = replace(place, is_conditional=True)
        if self._tells_release(node.test, place):
            inner = replace(inner, reached=0)
        self._block(node.body, inner)
        self._block(node.orelse, inner)

    def _try(self, node: ast.Try | ast.TryStar, place: _Place) -> None:
        caught: set[str] = set()
        for handler in node.handlers:
            if not isinstance(handler.body[-1], ast.Raise):
                caught |= _names(handler.type) if handler.type else {"BaseException"}
        place = replace(place, is_conditional=True)
        before, self._failing = self._failing, 0
        self._block(node.body, replace(place, caught=place.caught | caught))
        failing = self._failing
        # A fallback runs in the releases in which the first attempt fails.
        for handler in node.handlers:
            if handler.type:
                self._expression(handler.type, replace(place, on_import=False))
            if handler.name:
                self._bind(handler.name, _OTHER, place)
            self._block(handler.body, replace(place, reached=place.reached & failing))
        self._block(node.orelse, replace(place, reached=place.reached & ~failing))
        self._failing = before
        self._block(node.finalbody, place)

    def _tells_release(self, expression: ast.expr, place: _Place) -> bool:
        """Whether its value can depend on the release of jax."""
        is_about_jax = is_a_test = False
        for node in ast.walk(expression):
            match node:
                case ast.Name(word):
                    binding = place.scope.get(word, _OTHER)
                    if binding.tells_release:
                        return True
                    is_about_jax |= bool(binding.parts) or word == "jaxlib"
                    word = ".".join((*binding.parts[-1:], word))
                case ast.Attribute(_, word):
                    pass
                case ast.Constant(str(text)):
                    is_about_jax |= text.partition(".")[0] in ("jax", "jaxlib")
                    continue
                case _:
                    continue
            if _SOUNDS_LIKE_A_VERSION.search(word):
                return True
            is_a_test |= word in _INSPECTS or "version" in word.lower()
        return is_about_jax and is_a_test

    def _mentions_jax(self, node: ast.AST, place: _Place) -> bool:
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and self._resolve(each, place).parts:
                return True
        return False

    # Expressions.

    def _expression(self, node: ast.AST, place: _Place) -> None:
        match node:
            case ast.Constant():
                pass
            case ast.Name(name, ast.Store() | ast.Del()):
                self._bind(name, _OTHER, place)
            case ast.Attribute(owner, name, ast.Store() | ast.Del()):
                self._expression(owner, place)
                if parts := self._resolve(owner, place).parts:
                    self.assigned.add(".".join((*parts, name)))
            case ast.Name() | ast.Attribute():
                binding = self._resolve(node, place)
                if binding.parts:
                    self._use(Reference(binding.parts), node.lineno, place, within=binding.holds)
                elif isinstance(node, ast.Attribute):
                    self._expression(node.value, place)
            case ast.Call(function, arguments, keywords):
                self._call(function, arguments, keywords, place)
            case ast.Lambda():
                self._define(node, place)
            case ast.IfExp(test, body, orelse):
                self._each_guarding_the_rest([test], [body, orelse], place)
            case ast.BoolOp(_, values):
                self._each_guarding_the_rest(values[:-1], values[-1:], place)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                self._comprehension(node, place)
            case _:
                self._children(node, place)

    def _each_guarding_the_rest(
        self, tests: Sequence[ast.expr], results: Sequence[ast.expr], place: _Place
    ) -> None:
        for test in tests:
            self._expression(test, place)
            if self._tells_release(test, place):
                place = replace(place, reached=0)
        for result in results:
            self._expression(result, place)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, place: _Place
    ) -> None:
        place = replace(place, scope=place.scope.new_child())
        tests = []
        for generator in node.generators:
            self._expression(generator.iter, place)
            self._expression(generator.target, place)
            tests += generator.ifs
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._each_guarding_the_rest(tests, results, place)

    def _call(
        self,
        function: ast.expr,
        arguments: Sequence[ast.expr],
        keywords: Sequence[ast.keyword],
        place: _Place,
    ) -> None:
        if _last_name(function) == "partial" and arguments:
            self._expression(function, place)
            # The arguments are checked when it is called, which a decorator soon is.
            self._call(arguments[0], arguments[1:], keywords, place)
            return
        for argument in (*arguments, *keywords):
            self._expression(argument, place)
        binding = self._resolve(function, place)
        if binding.function:
            binding.function.calls.append(place)
        if not binding.parts:
            self._expression(function, place)
            return
        names = tuple(keyword.arg for keyword in keywords if keyword.arg)
        count = sum(not isinstance(argument, ast.Starred) for argument in arguments)
        reference = Reference(binding.parts, is_called=True, positional=count, keywords=names)
        holds = self._use(reference, function.lineno, place, within=binding.holds)
        match binding.parts, arguments:
            case [*config, "update" | "read"], [ast.Constant(str(option)), *_]:
                reference = Reference((*config, option))
                if config[-1] == "config":
                    self._use(reference, arguments[0].lineno, place, within=holds)

    def _use(
        self,
        reference: Reference,
        line: int,
        place: _Place,
        error: str = "AttributeError",
        within: Releases = -1,
    ) -> Releases:
        """Note where a reference fails among the releases `within`. Returns where it works."""
        self.mentioned.add(".".join(reference.parts))
        within &= self._table.everything
        works = within
        for gap in self._table.gaps(reference):
            works &= ~gap.lacking
            failing = gap.lacking & within
            self._failing |= failing
            failing &= place.reached
            if failing and not _is_caught(gap.name, error, place.caught):
                self.uses.append(
                    Use(place.cell, line, reference, gap.name, failing, gap.having, place.on_import)
                )
        return works


def _is_caught(name: str, error: str, caught: frozenset[str]) -> bool:
    raised = {error}
    if name.endswith(")"):
        raised = {"NotImplementedError" if name.endswith("()") else "TypeError"}
    elif error == "ModuleNotFoundError":
        raised.add("ImportError")
    return not caught.isdisjoint({*raised, *_CATCH_ALL})


def _is_called_on_import(function: _Function) -> bool:
    return any(call.on_import and call.reached and not call.caught for call in function.calls)


def _leaves(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Return | ast.Continue | ast.Break)


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    others = filter(None, (arguments.vararg, arguments.kwarg))
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *others]


def _last_name(expression: ast.expr) -> str:
    match expression:
        case ast.Call(function):
            return _last_name(function)
        case ast.Name(name) | ast.Attribute(_, name):
            return name
    return ""


def _names(expression: ast.expr) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(expression) if isinstance(node, ast.Name))
