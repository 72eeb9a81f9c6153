"""Finds where a program's source uses names of `torch`, without running it.

Statements are read in the order that Python runs them, and the bodies of functions afterwards, so
each variable is known to hold a name of `torch`, a module of the program, or neither.
"""

import ast
import contextlib
import warnings
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from steppe._compat.check import names


class Use(NamedTuple):
    """`name` is dotted. It starts with a dot if it is a member of an object of unknown type."""

    path: Path
    line: int
    name: str
    is_import: bool
    is_run: bool  # not just named, as in `isinstance`
    is_conditional: bool
    caught: frozenset[str]  # the exceptions that are handled around it


@dataclass(eq=False)
class _Module:
    """One of the program's own. `folder` is where its submodules are, if it is a package."""

    path: Path
    folder: Path | None
    variables: dict[str, "_Value"] = field(default_factory=dict)


#: A string is a dotted name in `torch`, and a bool is the answer of a probe.
_Value: TypeAlias = str | _Module | bool | None


class _Place(NamedTuple):
    """What is known at a point of the source."""

    module: _Module
    scope: ChainMap[str, _Value]
    class_depth: int = 0  # how many of the innermost scopes are hidden from functions
    is_conditional: bool = False
    is_run: bool = True
    caught: frozenset[str] = frozenset()


def _last_name(node: ast.expr | None) -> str:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _exception_names(node: ast.expr | None) -> set[str]:
    if isinstance(node, ast.Tuple):
        return {_last_name(item) for item in node.elts}
    return {_last_name(node) if node else "BaseException"}


def _gives_up(body: list[ast.stmt]) -> bool:
    last = body[-1]
    if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):
        return _last_name(last.value.func) == "exit"
    return isinstance(last, ast.Raise)


def _text(nodes: list[ast.expr], index: int) -> str | None:
    node = nodes[index] if index < len(nodes) else None
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class Reader:
    """Reads scripts, and the modules beside them that they import."""

    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.errors: list[tuple[Path, int, str]] = []
        self.probed: set[str] = set()  # the names that the program tests for
        self.defined: set[str] = set()  # the names and members that it makes itself
        self.paths: set[Path] = set()
        self._modules: dict[tuple[Path, frozenset[str]], _Module] = {}
        self._functions: deque[tuple[list[Any], _Place]] = deque()
        self._lazily_annotated: set[Path] = set()

    def read_script(self, path: Path) -> None:
        self._root, self._main = path.resolve().parent, _Module(path, None)
        self._read(self._main, frozenset())
        while self._functions:
            body, self._place = self._functions.popleft()
            self._visit_all(body)

    def _read(self, module: _Module, caught: frozenset[str]) -> None:
        self.paths.add(module.path)
        try:
            # Given bytes, the parser decodes them as an import would.
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(module.path.read_bytes())
        except SyntaxError as error:
            self.errors.append((module.path, error.lineno or 1, f"syntax error: {error.msg}"))
        except (OSError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it is nested too deeply"
            self.errors.append((module.path, 1, f"cannot be read: {reason}"))
        else:
            self._place = _Place(module, ChainMap(module.variables), caught=caught)
            self._visit_all(tree.body)

    @contextlib.contextmanager
    def _with(self, **changes: Any) -> Iterator[None]:
        before, self._place = self._place, self._place._replace(**changes)
        yield
        self._place = before

    def _use(self, name: str, line: int, *, is_import: bool = False, is_run: bool = False) -> None:
        at = self._place
        if is_import and at.caught:
            self.probed.add(name)
        self.uses.append(
            Use(at.module.path, line, name, is_import, is_run, at.is_conditional, at.caught)
        )

    def _visit(self, node: ast.AST | None) -> _Value:
        if node is None or isinstance(node, ast.Constant):
            return None
        if method := getattr(self, f"_visit_{type(node).__name__.lower()}", None):
            value: _Value = method(node)
            return value
        self._visit_all(ast.iter_child_nodes(node))
        if isinstance(name := getattr(node, "name", None), str):  # as in `except E as name`
            self._place.scope[name] = None
        return None

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        before = self._place  # an early return makes the rest of its block conditional
        for node in nodes:
            self._visit(node)
        self._place = before

    def _mention(self, *nodes: ast.AST | None) -> _Value:
        with self._with(is_run=False):
            values = [self._visit(node) for node in nodes]
        return values[0] if values else None

    # Imports

    def _submodule(self, folder: Path | None, name: str) -> _Module | None:
        if folder is None:
            return None
        package, plain = folder / name, folder / f"{name}.py"
        if not (package / "__init__.py").is_file() and plain.is_file():
            return self._load(plain, None)
        return self._load(package / "__init__.py", package) if package.is_dir() else None

    def _load(self, path: Path, folder: Path | None) -> _Module:
        """A module is read again if less is caught around it this time."""
        caught = self._place.caught
        module = self._modules.get((path, frozenset())) or self._modules.get((path, caught))
        if module is None:
            module = self._modules[path, caught] = _Module(path, folder)
            if path.is_file():
                with self._with():
                    self._read(module, caught)
        return module

    def _import(self, name: str, level: int = 0) -> list[_Value]:
        """Each module along the dotted name."""
        parts = name.split(".") if name else []
        if not level and parts[0] in ("torch", "steppe"):
            return [".".join(parts[: end + 1]) for end in range(len(parts))]
        folder = self._root
        if level:
            folder = Path(self._place.module.path.resolve(), *[".."] * level).resolve()
        module: _Module | None = _Module(folder, folder)
        if level:
            module = self._load(folder / "__init__.py", folder)
        along: list[_Value] = []
        for part in parts:
            parent, module = module, self._submodule(module.folder if module else None, part)
            if parent and module:
                parent.variables.setdefault(part, module)
            along.append(module)
        return along or [module]

    def _bind_import(self, variable: str, value: _Value, line: int) -> None:
        if isinstance(value, str):
            self._use(value, line, is_import=True)
            # A failed import is reported, or is guarded. Either way its uses add nothing.
            value = None if names.look_up(value) is names.MISSING else value
        self._place.scope[variable] = value

    def _visit_import(self, node: ast.Import) -> None:
        for alias in node.names:
            along = self._import(alias.name)
            if alias.asname:
                self._bind_import(alias.asname, along[-1], alias.lineno)
                continue
            if isinstance(along[-1], str):
                self._use(alias.name, alias.lineno, is_import=True)
            self._place.scope[alias.name.partition(".")[0]] = along[0]

    def _visit_importfrom(self, node: ast.ImportFrom) -> None:
        if node.module == "__future__" and any(a.name == "annotations" for a in node.names):
            self._lazily_annotated.add(self._place.module.path)
        source = self._import(node.module or "", node.level)[-1]
        for alias in node.names:
            variable = alias.asname or alias.name
            if alias.name == "*" and isinstance(source, str):
                self._use(source, alias.lineno, is_import=True)
                self._place.scope.update({x: f"{source}.{x}" for x in names.public(source)})
            elif alias.name == "*" and isinstance(source, _Module):
                self._place.scope.update(source.variables)
            elif isinstance(source, str):
                self._bind_import(variable, f"{source}.{alias.name}", alias.lineno)
            elif isinstance(source, _Module) and alias.name in source.variables:
                self._place.scope[variable] = source.variables[alias.name]
            else:
                folder = source.folder if isinstance(source, _Module) else None
                self._place.scope[variable] = self._submodule(folder, alias.name)

    # Names

    def _resolve(self, node: ast.expr) -> _Value:
        """Follows a chain of attributes, of which only the whole is a use."""
        if isinstance(node, ast.Name):
            return self._place.scope.get(node.id)
        if not isinstance(node, ast.Attribute):
            self._visit(node)
            return None
        owner = self._resolve(node.value)
        if isinstance(owner, _Module):
            return owner.variables.get(node.attr)
        if isinstance(owner, str):
            return f"{owner}.{node.attr}"
        return None

    def _visit_name(self, node: ast.Name | ast.Attribute) -> _Value:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self._place.scope[node.id] = None
            return None
        if isinstance(value := self._resolve(node), str):
            self._use(value, node.end_lineno or node.lineno, is_run=self._place.is_run)
        return value

    def _visit_attribute(self, node: ast.Attribute) -> _Value:
        if isinstance(node.ctx, ast.Load):
            return self._visit_name(node)
        owner = self._mention(node.value)
        self.defined.add(f".{node.attr}")
        if isinstance(owner, str):
            self.defined.add(f"{owner}.{node.attr}")
        return None

    def _assign(self, targets: list[Any], source: ast.expr) -> _Value:
        # A second name for something is no use of it yet.
        is_alias = isinstance(source, ast.Name | ast.Attribute) and all(
            isinstance(target, ast.Name) for target in targets
        )
        value = self._mention(source) if is_alias else self._visit(source)
        is_missing = isinstance(value, str) and names.look_up(value) is names.MISSING
        for target in targets:
            self._visit(target)
            if isinstance(target, ast.Name) and not is_missing:
                self._place.scope[target.id] = value
        return value

    def _visit_assign(self, node: ast.Assign) -> None:
        self._assign(node.targets, node.value)

    def _visit_namedexpr(self, node: ast.NamedExpr) -> _Value:
        return self._assign([node.target], node.value)

    def _visit_annassign(self, node: ast.AnnAssign) -> None:
        # The annotation of a function's variable is never evaluated.
        if self._place.class_depth or len(self._place.scope.maps) == 1:
            self._annotation(node.annotation)
        if node.value:
            self._assign([node.target], node.value)

    def _annotation(self, node: ast.expr | None) -> None:
        if self._place.module.path not in self._lazily_annotated:
            self._mention(node)

    def _visit_call(self, node: ast.Call) -> _Value:
        called, arguments = _last_name(node.func), node.args
        with self._with(is_run=True):
            function = self._visit(node.func)
            if function is None and isinstance(node.func, ast.Attribute):
                self._use(f".{called}", node.func.end_lineno or node.lineno)
            if function is None and called in ("isinstance", "issubclass"):
                self._mention(*arguments)
                return None
            if called in ("hasattr", "getattr") and (member := _text(arguments, 1)):
                return self._visit_lookup(node, member)
            if called in ("import_module", "find_spec") and (module := _text(arguments, 0)):
                return self._visit_dynamic_import(node, module)
            self._visit_all([*arguments, *node.keywords])
        return names.answer(function) if isinstance(function, str) and not arguments else None

    def _visit_lookup(self, node: ast.Call, member: str) -> _Value:
        owner = self._mention(node.args[0], *node.args[2:])
        name = f"{owner if isinstance(owner, str) else ''}.{member}"
        is_test = _last_name(node.func) == "hasattr"
        if not is_test and len(node.args) == 2:
            self._use(name, node.lineno, is_run=True)
            return name if isinstance(owner, str) else None
        self.probed.add(name)
        is_known = is_test and isinstance(owner, str)
        return names.look_up(name) is not names.MISSING if is_known else None

    def _visit_dynamic_import(self, node: ast.Call, name: str) -> _Value:
        if _last_name(node.func) == "find_spec":
            self.probed.add(name)
            return None
        module = self._import(name)[-1] if all(name.split(".")) else None
        if isinstance(module, str):
            self._use(module, node.lineno, is_import=True)
        return module

    # Scopes

    def _visit_functiondef(self, node: ast.FunctionDef | ast.Lambda) -> None:
        given = node.args
        self._visit_all([*getattr(node, "decorator_list", []), *given.defaults, *given.kw_defaults])
        parameters = [x for x in ast.iter_child_nodes(given) if isinstance(x, ast.arg)]
        for annotation in (getattr(node, "returns", None), *(x.annotation for x in parameters)):
            self._annotation(annotation)
        at = self._place
        scope = ChainMap(dict.fromkeys(x.arg for x in parameters), *at.scope.maps[at.class_depth :])
        body = [node.body] if isinstance(node, ast.Lambda) else node.body
        self._functions.append((body, _Place(at.module, scope, is_conditional=at.is_conditional)))
        if not isinstance(node, ast.Lambda):
            at.scope[node.name] = None
            self.defined.add(f".{node.name}")

    _visit_asyncfunctiondef = _visit_lambda = _visit_functiondef

    def _visit_classdef(self, node: ast.ClassDef) -> None:
        self._visit_all([*node.decorator_list, *node.bases, *node.keywords])
        at = self._place
        with self._with(scope=at.scope.new_child(), class_depth=at.class_depth + 1):
            self._visit_all(node.body)
        at.scope[node.name] = None

    def _visit_listcomp(self, node: Any) -> None:
        with self._with(scope=self._place.scope.new_child(), class_depth=0):
            for loop in node.generators:
                self._visit_all([loop.iter, loop.target, *loop.ifs])
            results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            with self._with(is_conditional=True):
                self._visit_all(results)

    _visit_setcomp = _visit_dictcomp = _visit_generatorexp = _visit_listcomp

    def _visit_for(self, node: ast.For) -> None:
        self._visit_all([node.iter, node.target, *node.body, *node.orelse])

    # Guards

    def _branches(self, *branches: list[Any]) -> None:
        """A variable is known afterwards if the branches that change it agree."""
        variables = self._place.scope.maps[0]
        before = dict(variables)
        changes: dict[str, _Value] = {}
        for branch in branches:
            with self._with(is_conditional=True):
                self._visit_all(branch)
            for name, value in variables.items():
                if name not in before or before[name] != value:
                    # A flag that only one branch sets may have either value.
                    agrees = changes.get(name, value) == value and not isinstance(value, bool)
                    changes[name] = value if agrees else None
            variables.clear()
            variables.update(before)
        variables.update(changes)

    def _visit_if(self, node: ast.If | ast.IfExp) -> None:
        holds = self._truth(node.test)
        body, otherwise = (x if isinstance(x, list) else [x] for x in (node.body, node.orelse))
        if holds is None:
            self._branches(body, otherwise)
        else:
            self._visit_all(body if holds else otherwise)
        if isinstance(body[-1], ast.Return | ast.Raise | ast.Continue | ast.Break):
            self._place = self._place._replace(is_conditional=True)
            if holds and not isinstance(body[-1], ast.Raise):  # the rest is never reached
                self._place = self._place._replace(caught=frozenset(["BaseException"]))

    _visit_ifexp = _visit_if

    def _truth(self, test: ast.expr) -> bool | None:
        if _last_name(test) == "TYPE_CHECKING":
            return False
        match test:
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                return self._place.module is self._main
        value = self._mention(test)
        return value if isinstance(value, bool) else None

    def _visit_compare(self, node: ast.Compare) -> None:
        self._mention(node.left, *node.comparators)

    def _visit_unaryop(self, node: ast.UnaryOp) -> _Value:
        holds = self._truth(node.operand)
        return not holds if isinstance(node.op, ast.Not) and holds is not None else None

    def _visit_boolop(self, node: ast.BoolOp) -> _Value:
        deciding, is_known = isinstance(node.op, ast.Or), True
        with self._with():
            for operand in node.values:
                value = self._visit(operand)
                if value is deciding:
                    return deciding
                is_known &= isinstance(value, bool)
                self._place = self._place._replace(is_conditional=True)
        return not deciding if is_known else None

    def _visit_guarded(self, body: list[ast.stmt], exceptions: set[str]) -> None:
        with self._with(caught=self._place.caught | exceptions, is_conditional=True):
            self._visit_all(body)

    def _visit_try(self, node: ast.Try) -> None:
        handlers = [x for x in node.handlers if not _gives_up(x.body)]
        self._visit_guarded(
            node.body, {name for x in handlers for name in _exception_names(x.type)}
        )
        # A fallback, such as `torch = None`, does not hide what was imported.
        variables = self._place.scope.maps[0]
        imported = {name: x for name, x in variables.items() if isinstance(x, str | _Module)}
        for handler in node.handlers:
            self._mention(handler.type)
            self._branches(handler.body)
        variables.update(imported)
        self._branches(node.orelse)
        self._visit_all(node.finalbody)

    _visit_trystar = _visit_try

    def _visit_with(self, node: ast.With) -> None:
        self._visit_all(node.items)
        calls = [x.context_expr for x in node.items if isinstance(x.context_expr, ast.Call)]
        suppressed = {
            _last_name(x) for c in calls if _last_name(c.func) == "suppress" for x in c.args
        }
        if suppressed:
            self._visit_guarded(node.body, suppressed)
        else:
            self._visit_all(node.body)
