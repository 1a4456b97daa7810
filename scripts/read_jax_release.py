"""The names and parameters in one release of jax, read from its sources without running them.

Most releases from before 2024 cannot be imported, because their jaxlib has been deleted. So this
follows the top-level statements of each module as Python would. What it cannot follow is marked
as unknown, and `jaxbuild compat` says nothing about that.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from jaxbuild.formats.jax_names import CONFIG

# The result of these decorators takes the same arguments as the function.
_KEEPS_PARAMETERS = frozenset(
    """
    _wraps annotate_function api_boundary api_hook cache contextmanager custom_jvp custom_vjp
    dataclass default_matmul_precision export implements jit lru_cache optimizer overload
    register_dataclass register_pytree_node_class set_module total_ordering weakref_lru_cache
    """.split()  # noqa: SIM905
)
_DEFINITION = re.compile(r"(?<=\n\n)(?=def |class |@)")
_OPTION = re.compile(
    r"(?:DEFINE_[a-z_]+|_state|_flag|add_option|State)(?:\[[^\n]*\])?\("
    r"""\s*(?:#.*\s*)*(?:name *= *)?["'](jax\w+)["']"""
)
_GLOBAL = re.compile(r"\n +global ([\w, ]+)\n")
# A sign, or an argument that is a constant, is part of the advice: -jnp.inf, enable_x64(False).
_MENTION = re.compile(
    r"(?<![\w./(])(-?)"
    r"((?:jax|jnp|lax|np|numpy|math|functools|scipy)(?:\.\w+)+|x\.at\[idx\]\.\w+\(y\))"
    r"(\([^()]*(?:False|True|[='])[^()]*\))?"
)
_SPELLED_OUT = {"jnp": "jax.numpy", "lax": "jax.lax", "np": "numpy"}


@dataclass(frozen=True)
class Namespace:
    """A module of jax, or its `config` object."""

    name: str


@dataclass(frozen=True)
class Function:
    """A function or a class."""

    signature: str | None
    """In the form that `formats.jax_names` describes. None if it is not known."""
    warning: str = ""
    renamed: tuple[tuple[str, str], ...] = ()
    """Each deprecated parameter, with the one that takes its place."""


@dataclass(frozen=True)
class Member:
    """`owner.name`, which is looked up once every module has been read."""

    owner: "Value"
    name: str


@dataclass(frozen=True)
class Other:
    is_imported: bool = False
    """Whether it comes from another project."""


Value = Namespace | Function | Member | Other


@dataclass
class Module:
    names: dict[str, Value] = field(default_factory=dict)
    exported: list[str] | None = None
    deprecated: dict[str, tuple[str, Value | None]] = field(default_factory=dict)
    """The message for each name, and its value if it still has one."""
    warning: str = ""
    is_open: bool = False
    """It may have any other name."""
    has_stubs: bool = False
    """It has NumPy's other functions, but a call to one of them fails."""
    raises: bool = False


class Release:
    def __init__(self, sources: Mapping[str, str]) -> None:
        """`sources` has the text of each file, by a path such as jax/numpy/__init__.py."""
        self._paths = {}
        for path in sorted(sources, key=len):  # A package wins over a file of the same name.
            self._paths[path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")] = path
        self._sources = sources
        self._config = Module()
        self._assigned: list[Member] = []
        self.modules: dict[str, Module] = {}
        for name in self._paths:
            while name:
                self._read(name)
                name = name.rpartition(".")[0]
        for member in self._assigned:
            owner = self.resolve(member.owner)
            if isinstance(owner, Namespace):
                self.modules[owner.name].names.setdefault(member.name, Other())
        for name, module in list(self.modules.items()):
            _add_deprecated(module)
            if module.raises:
                del self.modules[name]
        self.modules[CONFIG] = self._config

    def resolve(self, value: Value, seen: frozenset[Member] = frozenset()) -> Value:
        if isinstance(value, Namespace) and value.name not in self.modules:
            return Other(is_imported=True)
        if not isinstance(value, Member):
            return value
        owner = self.resolve(value.owner, seen)
        if not isinstance(owner, Namespace):
            return owner if isinstance(owner, Other) else Other()
        names = self.modules[owner.name].names
        if value.name in names and value not in seen:
            return self.resolve(names[value.name], seen | {value})
        return self.resolve(Namespace(f"{owner.name}.{value.name}"))

    def replacement_in(self, message: str, name: str) -> str | None:
        """The first other name that the deprecation of `name` mentions."""
        module, _, last = name.rpartition(".")
        if last not in message and "deprecated" in message and _MENTION.match(message):
            return None  # It was copied from the deprecation of something else.
        for sign, mention, arguments in _MENTION.findall(message):
            first, _, rest = mention.partition(".")
            mention = f"{_SPELLED_OUT.get(first, first)}.{rest}"
            if not mention.startswith("jax."):
                return f"{sign}{mention}{arguments}"
            is_itself = mention in (name, module) or mention.endswith(f".{last}")
            if is_itself and re.search(rf"{rest}[`()]* (is|was|has|are|will|and) ", message):
                continue
            if mention in self.modules and self._has(f"{mention}.{last}"):
                mention = f"{mention}.{last}"
            if mention not in (name, module) and self._has(mention):
                return f"{sign}{mention}{arguments}"
        return None

    def _has(self, name: str) -> bool:
        module, _, last = name.rpartition(".")
        return name in self.modules or last in self.modules.get(module, Module()).names

    def _read(self, name: str) -> Module:
        if name not in self.modules:
            self.modules[name] = Module()
            source = self._sources[self._paths[name]] if name in self._paths else ""
            for line in _GLOBAL.findall(source):
                self.modules[name].names |= dict.fromkeys(re.findall(r"\w+", line), Other())
            self._config.names |= dict.fromkeys(_OPTION.findall(source), Other())
            self.modules[name].has_stubs = "] = " in source and _makes_stubs(source)
            self._run(list(_statements(source)), name, surely=True)
        return self.modules[name]

    def _run(self, statements: Sequence[ast.stmt], name: str, surely: bool) -> None:
        module = self.modules[name]
        for statement in statements:
            for bound, value in self._bindings(statement, name):
                if not surely and module.names.get(bound, value) != value:
                    value = Other()
                module.names[bound] = value
            match statement:
                case ast.If(test) if _last_name(test) == "TYPE_CHECKING":
                    self._run(statement.orelse, name, surely)
                case ast.If() | ast.For() | ast.While():
                    self._run(statement.body + statement.orelse, name, surely=False)
                case ast.With():
                    self._run(statement.body, name, surely)
                case ast.Try(body, handlers, orelse, finalbody):
                    for block in (body, *(each.body for each in handlers), orelse, finalbody):
                        self._run(block, name, surely=False)
                case ast.Delete(targets) if surely:
                    for deleted in _names_in(targets):
                        module.names.pop(deleted, None)
                case ast.Raise() if surely:
                    module.raises = True
                case ast.Expr(ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(member)), _])):
                    self._assign_member(owner, member, module)
                case ast.Expr() if surely and _warning_in(statement):
                    module.warning = _warning_in(statement)
                case ast.ClassDef("Config") if name.endswith(".config"):
                    self._config.names |= dict.fromkeys(_members_of(statement), Other())

    def _bindings(self, statement: ast.stmt, name: str) -> Iterator[tuple[str, Value]]:
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    first = alias.name.partition(".")[0]
                    yield alias.asname or first, Namespace(alias.name if alias.asname else first)
            case ast.ImportFrom():
                yield from self._imported(statement, name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield statement.name, _function_of(statement)
            case ast.Assign(targets, value):
                for target in targets:
                    yield from self._assigned_to(target, value, name)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.AugAssign(target, _, value):
                yield from self._assigned_to(target, value, name)
            case ast.For(target) | ast.If(
                ast.NamedExpr(target) | ast.Compare(ast.NamedExpr(target))
            ):
                yield from dict.fromkeys(_names_in([target]), Other()).items()
            case _ if type(statement).__name__ == "TypeAlias":
                yield statement.name.id, Other()  # type: ignore[attr-defined]

    def _imported(self, statement: ast.ImportFrom, name: str) -> Iterator[tuple[str, Value]]:
        parts = self._paths[name].split("/")[: -statement.level] if statement.level else []
        origin = ".".join([*parts, *filter(None, [statement.module])])
        for alias in statement.names:
            if alias.name != "*":
                yield alias.asname or alias.name, Member(Namespace(origin), alias.name)
            elif origin not in self._paths:
                self.modules[name].is_open = True
            else:
                other = self._read(origin)
                self.modules[name].is_open |= other.is_open
                self.modules[name].has_stubs |= other.has_stubs
                public = [each for each in other.names if not each.startswith("_")]
                for each in other.exported or public:
                    yield each, Member(Namespace(origin), each)

    def _assigned_to(
        self, target: ast.expr, value: ast.expr, name: str
    ) -> Iterator[tuple[str, Value]]:
        module = self.modules[name]
        match target, value:
            case ast.Name("__all__"), ast.List(items) | ast.Tuple(items):
                module.exported = [*(module.exported or ()), *map(_text_of, items)]
            case ast.Name("_deprecations"), ast.Dict():
                self._read_deprecations(value, module)
            case ast.Attribute(owner, member), _:
                self._assign_member(owner, member, module)
            case ast.Subscript(ast.Attribute(_, "modules")), _:  # It puts another in its place.
                module.is_open = True
        if isinstance(target, ast.Name):
            yield target.id, _value_of(value, module)
        else:
            yield from dict.fromkeys(_names_in([target]), Other()).items()

    def _assign_member(self, owner: ast.expr, member: str, module: Module) -> None:
        if _last_name(owner) == "Config":
            self._config.names[member] = Other()
        else:
            self._assigned.append(Member(_value_of(owner, module), member))

    def _read_deprecations(self, table: ast.Dict, module: Module) -> None:
        for key, entry in zip(table.keys, table.values, strict=True):
            match key, entry, _value_of(entry, module):
                case ast.Constant(str(name)), ast.Tuple([message, ast.Constant(None)]), _:
                    module.deprecated[name] = (_text_of(message), None)
                case ast.Constant(str(name)), ast.Tuple([message, value]), _:
                    module.deprecated[name] = (_text_of(message), _value_of(value, module))
                case None, _, Member(Member(Namespace(package), child), "_deprecations"):
                    module.deprecated |= self._read(f"{package}.{child}").deprecated
                case None, _, Member(Namespace(other), "_deprecations"):
                    module.deprecated |= self._read(other).deprecated
                case _:
                    module.is_open = True


def _add_deprecated(module: Module) -> None:
    if "__getattr__" not in module.names:
        return
    module.is_open |= not (module.deprecated or "_deprecations" in module.names)
    for name, (_, value) in module.deprecated.items():
        if value is not None:
            module.names.setdefault(name, value)


def _makes_stubs(source: str) -> bool:
    return bool(re.search(r"globals\(\)\[.*\] = .*_not_implemented", source))


def _statements(source: str) -> Iterator[ast.stmt]:
    """Most definitions are the same as in the release before, so each is parsed on its own."""
    waiting = ""
    for piece in _DEFINITION.split(source):
        waiting += piece
        try:
            yield from _parse(waiting)
        except SyntaxError:  # It may have been cut inside a string.
            continue
        waiting = ""
    yield from _parse(waiting)


@lru_cache(maxsize=30_000)
def _parse(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(source).body
    if "DeprecatedArg" in source or "class Config" in source:
        return statements
    # The rest of each function would fill gigabytes.
    for statement in statements:
        for function in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
            if isinstance(function, ast.FunctionDef):
                function.body = [each for each in function.body[:2] if _warning_in(each)]
    return statements


def _value_of(expression: ast.expr, module: Module) -> Value:
    match expression:
        case ast.Name(name):
            return module.names.get(name, Other())
        case ast.Attribute(owner, name):
            return Member(_value_of(owner, module), name)
        case ast.Call(ast.Name("api_boundary"), [function]):
            return _value_of(function, module)
        case ast.Call(ast.Name("Config"), [], []):
            return Namespace(CONFIG)
    return Other()


def _names_in(targets: Sequence[ast.expr]) -> Iterator[str]:
    for target in targets:
        match target:
            case ast.Name(name):
                yield name
            case ast.Tuple(items) | ast.List(items):
                yield from _names_in(items)


def _members_of(definition: ast.ClassDef) -> Iterator[str]:
    for node in ast.walk(definition):
        match node:
            case ast.FunctionDef(name) | ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name
            case ast.Assign(targets) if node in definition.body:
                yield from _names_in(targets)


def _last_name(expression: ast.expr) -> str:
    """`jit` for each of jit, jax.jit(...) and partial(jax.jit, ...)."""
    match expression:
        case ast.Call(function, [first, *_]) if _last_name(function) == "partial":
            return _last_name(first)
        case ast.Call(function) | ast.Subscript(function):
            return _last_name(function)
        case ast.Name(name) | ast.Attribute(_, name):
            return name
    return ""


def _text_of(expression: ast.AST) -> str:
    if isinstance(expression, ast.Constant):
        return expression.value if isinstance(expression.value, str) else ""
    return "".join(map(_text_of, ast.iter_child_nodes(expression)))


def _warning_in(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(ast.Call() as call) if _last_name(call) == "warn":
            text = " ".join(map(_text_of, call.args))
        case ast.Raise():
            text = _text_of(statement)
        case _:
            return ""
    return text if re.search("deprecated|renamed|moved", text) else ""


@lru_cache(maxsize=30_000)
def _function_of(definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Function:
    decorators = {_last_name(decorator) for decorator in definition.decorator_list}
    if not decorators <= _KEEPS_PARAMETERS:
        return Function(None)
    if isinstance(definition, ast.ClassDef):
        return Function(_class_signature(definition, "dataclass" in decorators))
    warning = "".join(map(_warning_in, definition.body[:2]))
    if any(isinstance(each, ast.Raise) and _warning_in(each) for each in definition.body[:2]):
        return Function("!", warning)
    renamed, refused = _deprecated_parameters(definition)
    return Function(_signature(definition.args, refused), warning, tuple(renamed.items()))


def _signature(arguments: ast.arguments, refused: Sequence[str] = ()) -> str:
    words = ["_" for _ in arguments.posonlyargs]
    words += ["_" if each.arg in refused else each.arg for each in arguments.args]
    named = [each.arg for each in arguments.kwonlyargs if each.arg not in refused]
    if arguments.vararg:
        words.append("...")
    elif named:
        words.append("*")
    words += named
    if arguments.kwarg:
        words.append("**")
    return " ".join(words)


def _class_signature(definition: ast.ClassDef, is_dataclass: bool) -> str | None:
    if definition.keywords:  # A metaclass can take other arguments.
        return None
    fields = []
    for statement in definition.body:
        match statement:
            case ast.FunctionDef("__init__" | "__new__", arguments, decorator_list=decorators):
                return None if decorators else _signature(arguments).partition(" ")[2]
            case ast.AnnAssign(ast.Name(name)):
                fields.append(name)
    bases = [_last_name(base) for base in definition.bases]
    if bases == ["NamedTuple"] or (is_dataclass and not bases):
        return " ".join(fields)
    return None


def _deprecated_parameters(
    definition: ast.FunctionDef | ast.AsyncFunctionDef,
) -> tuple[dict[str, str], list[str]]:
    """What each is copied to, and those that stay in the signature only to raise an error."""
    renamed, refused = {}, []
    parameters = {each.arg for each in ast.walk(definition.args) if isinstance(each, ast.arg)}
    for statement in definition.body:
        match statement:
            case ast.Assign([ast.Name(new)], ast.IfExp(test)) if old := _if_passed(test):
                renamed[old] = new
            case ast.If(test, [ast.Raise(), *_]) if old := _if_passed(test):
                refused.append(old)
            case ast.If(test, body) if old := _if_passed(test):
                for inner in body:
                    if isinstance(inner, ast.Assign) and _last_name(inner.value) == old:
                        renamed[old] = _last_name(inner.targets[0])
    return {old: new for old, new in renamed.items() if new in parameters}, refused


def _if_passed(test: ast.expr) -> str | None:
    match test:
        case ast.UnaryOp(ast.Not(), ast.Call(_, [ast.Name(name), ast.Name("DeprecatedArg")])):
            return name
    return None
