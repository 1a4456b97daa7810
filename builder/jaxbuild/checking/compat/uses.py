"""Finding where a file uses jax, by following its statements in the order in which they run."""

import ast
import builtins
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from jaxbuild.checking.compat.sources import Cell
from jaxbuild.formats.jax_names import NameTable, Reference, Releases

_CATCH_ALL = ("Exception", "BaseException")
_ERRORS_OF_A_MISSING_NAME = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")
# A call to one of these asks what its argument has.
_INSPECTS = ("hasattr", "getattr", "dir", "vars", "find_spec", "signature", "getfullargspec")
_VERSION = re.compile(r"(?<!con)(?<!\bin)(?<!_in)version", re.IGNORECASE)

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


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
    modules: int = 1
    tells_release: bool = False
    """Its value depends on the release of jax."""
    is_false: bool = False
    is_none: bool = False
    function: "_Function | None" = None


_OTHER = _Binding()


@dataclass(frozen=True)
class _Place:
    """How the statements at hand come to run."""

    scope: dict[str, _Binding]
    cell: int | None
    reached: Releases
    """The releases in which they are judged. There are none under a test of the version."""
    function: "_Function | None" = None
    at_once: bool = True
    """They run whenever the file is imported, or their function is called."""
    caught: frozenset[str] = frozenset()
    is_conditional: bool = False
    """A variable that they set may instead keep its earlier value."""
    depends_on_release: bool = False
    outer: dict[str, _Binding] | None = None
    """In a class body, the scope that its methods see."""


@dataclass(eq=False)
class _Function:
    node: _Definition
    place: _Place
    callers: list[_Place] = field(default_factory=list)
    """The places in this file that call it by its name, or pass it on."""


class Scanner:
    """It gathers the uses of one file."""

    def __init__(self, table: NameTable) -> None:
        self.uses: list[Use] = []
        self.mentioned: set[str] = set()
        """Every name of jax that the file has, guarded or not."""
        self.assigned: set[str] = set()
        """The names that it adds to jax, as in `jax.tree_map = jax.tree.map`."""
        self._table = table
        self._found: list[tuple[Use, _Function | None]] = []
        self._functions: list[_Function] = []
        self._reach: dict[_Function | None, tuple[Releases, bool]] = {}
        self._stars: list[_Binding] = []
        self._lazy_annotations = False
        self._failing: Releases = 0
        """The releases in which the `try` block at hand has failed so far."""

    def run(self, cells: Iterable[Cell]) -> None:
        scope: dict[str, _Binding] = {}
        for cell in cells:
            self._block(cell.tree.body, _Place(scope, cell.number, self._table.everything))
        # A function's body sees the variables as they are once the code around it has run.
        # The list grows as inner functions are found.
        for function in self._functions:
            self._function_body(function)
        for use, owner in self._found:
            reached, on_import = self._how_reached(owner)
            if use.fails_in & reached:
                on_import &= use.on_import
                self.uses.append(replace(use, fails_in=use.fails_in & reached, on_import=on_import))

    def _how_reached(self, function: _Function | None) -> tuple[Releases, bool]:
        """In which releases a function is called, and whether the file's import calls it."""
        if not (function and function.callers):
            return self._table.everything, function is None
        if function not in self._reach:
            self._reach[function] = (self._table.everything, False)  # It may call itself.
            releases, on_import = 0, False
            for caller in function.callers:
                if caller.caught.isdisjoint(_ERRORS_OF_A_MISSING_NAME):
                    reached, caller_on_import = self._how_reached(caller.function)
                    releases |= reached & caller.reached
                    is_sure = caller.at_once and not (caller.caught or caller.depends_on_release)
                    on_import |= caller_on_import and is_sure
            self._reach[function] = (releases, on_import and _runs_when_called(function.node))
        return self._reach[function]

    def _block(self, statements: Sequence[ast.stmt], place: _Place) -> None:
        for statement in statements:
            self._statement(statement, place)
            match statement:
                # Such as `if hasattr(jax, "new"): return jax.new()`, which guards what follows.
                case ast.If(test, body, orelse) if _leaves(body) or _leaves(orelse):
                    place = replace(place, at_once=place.at_once and not place.function)
                    if self._tells_release(test, place):
                        place = _guarded(place)
                case ast.Try(body) if _leaves(body) and _may_hide_a_gap(_caught_by(statement)):
                    if any(self._mentions_jax(each, place) for each in body):
                        place = _guarded(place)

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
                is_local = place.function and place.outer is None  # Python never evaluates those.
                if not (is_local or self._lazy_annotations):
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
                self._block(body + orelse, _branch(place))
            case _ if type(node).__name__ != "TypeAlias":  # That is worked out only on demand.
                self._children(node, place)

    def _children(self, node: ast.AST, place: _Place) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self._statement(child, _branch(place))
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
                binding = _Binding(parts, holds, len(parts) - 1)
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
                self._stars.append(_Binding(module, holds, len(module)))
                continue
            parts = (*module, alias.name)
            reference = Reference(parts, len(module))
            has_it = self._use(reference, alias.lineno, place, "ImportError", within=holds)
            self._bind(alias.asname or alias.name, _Binding(parts, has_it, len(module)), place)

    def _assign(self, targets: Sequence[ast.expr], value: ast.expr, place: _Place) -> None:
        self._expression(value, place)
        binding = self._value_of(value, place)
        for target in targets:
            if not isinstance(target, ast.Name):
                self._expression(target, place)
            # `except ImportError: jax = None` leaves the name to jax wherever it is of any use.
            elif not (
                binding.is_none and place.is_conditional and self._resolve(target, place).parts
            ):
                self._bind(target.id, binding, place)
            if binding.tells_release and isinstance(target, ast.Tuple):
                for name in _names(target):
                    self._bind(name, _Binding(tells_release=True), place)

    def _value_of(self, value: ast.expr, place: _Place) -> _Binding:
        binding = self._resolve(value, place)
        if binding.parts:
            lacking = self._table.lacking(Reference(binding.parts, binding.modules))
            return replace(binding, holds=binding.holds & ~lacking)
        match value:
            case ast.Constant(constant):
                is_flag = place.depends_on_release or bool(place.caught and self._failing)
                is_false = constant is False and not (place.is_conditional or place.function)
                return _Binding(tells_release=is_flag, is_false=is_false, is_none=constant is None)
            case ast.Call(function) if self._resolve(function, place).parts:
                return _OTHER
        return _Binding(tells_release=self._tells_release(value, place))

    def _bind(self, name: str, binding: _Binding, place: _Place) -> None:
        if binding.parts and place.caught and binding.holds != self._table.everything:
            binding = replace(binding, tells_release=True)  # It is None where the import fails.
        if len(binding.parts) > 2 and not place.reached:
            # The test that guards this line must also guard each use of the variable.
            binding = replace(binding, holds=0)
        earlier = place.scope.get(name)
        if place.is_conditional and earlier:
            tells_release = earlier.tells_release or binding.tells_release
            if earlier.parts == binding.parts:
                holds = earlier.holds | binding.holds
                binding = replace(binding, holds=holds, tells_release=tells_release)
            elif not earlier.is_none:  # Either may be the one that counts.
                binding = _Binding(tells_release=tells_release)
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
        if not binding.parts:
            return _OTHER
        return _Binding((*binding.parts, *attributes), binding.holds, binding.modules)

    def _from_star(self, name: str, place: _Place) -> _Binding:
        # Another `import *`, or Python itself, may supply the name.
        if not self._stars or "*" in place.scope or hasattr(builtins, name):
            return _OTHER
        found = []
        for star in self._stars:
            if self._table.history(".".join((*star.parts, name))):
                found.append(replace(star, parts=(*star.parts, name)))
        return found[0] if len(found) == 1 else _OTHER

    # Functions and classes.

    def _define(self, node: _Definition, place: _Place) -> _Binding:
        evaluated = [*node.args.defaults, *node.args.kw_defaults]
        if not (self._lazy_annotations or isinstance(node, ast.Lambda)):
            evaluated += [parameter.annotation for parameter in _parameters(node.args)]
            evaluated.append(node.returns)
        for expression in filter(None, evaluated):
            self._expression(expression, place)
        function = _Function(node, place)
        self._functions.append(function)
        match node.body:
            case [*_, ast.Return(ast.Compare() | ast.BoolOp() | ast.Call() as result)]:
                return _Binding(tells_release=self._tells_release(result, place), function=function)
        return _Binding(function=function)

    def _function_body(self, function: _Function) -> None:
        node, defined = function.node, function.place
        scope = defined.scope if defined.outer is None else defined.outer
        scope = scope | {parameter.arg: _OTHER for parameter in _parameters(node.args)}
        place = _Place(scope, defined.cell, defined.reached, function)
        if isinstance(node, ast.Lambda):
            self._expression(node.body, place)
            return
        if any(self._tells_release(decorator, defined) for decorator in node.decorator_list):
            place = _guarded(place)  # Such as pytest.mark.skipif.
        self._block(node.body, place)

    def _class(self, node: ast.ClassDef, place: _Place) -> None:
        self._decorate(node.decorator_list, place)
        for expression in (*node.bases, *node.keywords):
            self._expression(expression, place)
        outer = place.scope if place.outer is None else place.outer
        self._block(node.body, replace(place, scope=dict(outer), outer=outer, is_conditional=False))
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
            case test if self._is_false(test, place):
                self._block(node.orelse, place)
            case ast.UnaryOp(ast.Not(), test) if self._is_false(test, place):
                self._block(node.body, place)
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                self._block(node.body, replace(place, at_once=False))
                self._block(node.orelse, place)
            case test:
                self._expression(test, place)
                inner = _branch(place)
                if self._tells_release(test, place):
                    inner = _guarded(inner)
                elif _last_name(getattr(test, "operand", test)) == "hasattr":
                    # It may ask an array what it can do, and import the rest.
                    inner = replace(inner, caught=inner.caught | {"ImportError"})
                self._block(node.body + node.orelse, inner)

    def _is_false(self, test: ast.expr, place: _Place) -> bool:
        match test:
            case ast.Name("TYPE_CHECKING") | ast.Attribute(_, "TYPE_CHECKING") | ast.Constant(0):
                return True
        # A function may run after other code has changed the variable.
        return self._resolve(test, place).is_false and not place.function

    def _try(self, node: ast.Try | ast.TryStar, place: _Place) -> None:
        caught = _caught_by(node)
        place = replace(place, is_conditional=True)
        before, self._failing = self._failing, 0
        self._block(node.body, replace(place, caught=place.caught | caught))
        failing, self._failing = self._failing, before
        after = replace(place, depends_on_release=place.depends_on_release or bool(failing))
        # A fallback runs in the releases in which the first attempt fails. After an attempt that
        # holds nothing of jax, it runs on some error that the table cannot foresee.
        fallback = replace(after, reached=place.reached & failing)
        if not failing and not _may_hide_a_gap(caught):
            fallback = replace(after, at_once=False)
        for handler in node.handlers:
            if handler.type:
                self._expression(handler.type, replace(place, at_once=False))
            if handler.name:
                self._bind(handler.name, _OTHER, place)
            self._block(handler.body, fallback)
        self._block(node.orelse, replace(after, reached=place.reached & ~failing))
        self._block(node.finalbody, place)

    def _tells_release(self, expression: ast.expr, place: _Place) -> bool:
        """Whether its value can depend on the release of jax."""
        words = []
        for node in ast.walk(expression):
            match node:
                case ast.Name(word):
                    binding = place.scope.get(word, _OTHER)
                    if binding.tells_release:
                        return True
                    words += [word, *binding.parts]
                case ast.Attribute(_, word):
                    words.append(word)
                case ast.Constant("jax" | "jaxlib" as word):
                    words.append(word)
                case ast.Call(ast.Name("getattr"), [_, ast.Name() | ast.Attribute()]):
                    pass  # With no default, it picks a function that is taken to be there.
                case ast.Call(function, [first, *_]) if _last_name(function) in _INSPECTS:
                    if self._mentions_jax(first, place):
                        return True
        if any(map(_sounds_like_a_version, words)):
            return True
        is_about_jax = "jax" in words or "jaxlib" in words
        return is_about_jax and any(map(_VERSION.search, words))

    def _mentions_jax(self, node: ast.AST, place: _Place) -> bool:
        for each in ast.walk(node):
            match each:
                case ast.Name(name) if name == "jaxlib" or self._resolve(each, place).parts:
                    return True
                case ast.Constant(str(text)) if text.startswith("jax."):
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
                    reference = Reference(binding.parts, binding.modules)
                    self._use(reference, node.lineno, place, within=binding.holds)
                elif binding.function:
                    binding.function.callers.append(replace(place, at_once=False))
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
            place = _guarded(place) if self._tells_release(test, place) else _branch(place)
        for result in results:
            self._expression(result, place)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, place: _Place
    ) -> None:
        place = replace(place, scope=dict(place.scope))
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
            binding.function.callers.append(place)
            return
        if not binding.parts:
            self._expression(function, place)
            return
        names = tuple(keyword.arg for keyword in keywords if keyword.arg)
        count = sum(not isinstance(argument, ast.Starred) for argument in arguments)
        reference = Reference(binding.parts, binding.modules, True, count, names)
        holds = self._use(reference, function.lineno, place, within=binding.holds)
        match binding.parts, arguments:
            case [*config, "update" | "read"], [ast.Constant(str(option)), *_]:
                reference = Reference((*config, option), binding.modules)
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
                use = Use(place.cell, line, reference, gap.name, failing, gap.having, place.at_once)
                self._found.append((use, place.function))
        return works


def _caught_by(node: ast.Try | ast.TryStar) -> set[str]:
    """The errors after which the program goes on."""
    caught: set[str] = set()
    for handler in node.handlers:
        if not _gives_up(handler.body[-1]):
            caught |= _names(handler.type) if handler.type else {"BaseException"}
    return caught


def _may_hide_a_gap(caught: set[str]) -> bool:
    return not caught.isdisjoint((*_ERRORS_OF_A_MISSING_NAME, *_CATCH_ALL))


def _is_caught(name: str, error: str, caught: frozenset[str]) -> bool:
    raised = {error}
    if name.endswith(")"):
        raised = {"NotImplementedError" if name.endswith("()") else "TypeError"}
    elif error == "ModuleNotFoundError":
        raised.add("ImportError")
    return not caught.isdisjoint({*raised, *_CATCH_ALL})


@cache
def _sounds_like_a_version(name: str) -> bool:
    """Such as JAX_GE_0_5 or _IS_OLD_JAX, which another file has worked out."""
    words = name.lower().split("_")
    if not any(re.fullmatch(r"(jax|jaxlib|xla)\d*", word) for word in words):
        return False
    hints = r"version|ver|old(er)?|new(er)?|legacy|supports|v?\d+|jax\d+"
    return "jax_has_" in name.lower() or any(re.fullmatch(hints, word) for word in words)


def _guarded(place: _Place) -> _Place:
    return replace(place, reached=0, depends_on_release=True)


def _branch(place: _Place) -> _Place:
    """In a function, a branch depends on the arguments. Those of a file's import are not known."""
    return replace(place, is_conditional=True, at_once=place.at_once and not place.function)


def _runs_when_called(function: _Definition) -> bool:
    if isinstance(function, ast.AsyncFunctionDef):
        return False
    return not any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def _leaves(block: Sequence[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return | ast.Continue | ast.Break)


def _gives_up(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return _last_name(statement.value) in ("exit", "quit")
    return isinstance(statement, ast.Raise)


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
