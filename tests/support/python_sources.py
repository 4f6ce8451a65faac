"""Static analysis of the package's Python source. Nothing here imports the package."""

import ast
from importlib.util import resolve_name
from typing import NamedTuple


class SourceModule(NamedTuple):
    name: str
    tree: ast.Module
    is_package: bool


def parse_modules(package_directory):
    """Return every module under `package_directory` by its dotted name.

    A stub counts as an empty module: the extension that it describes does not run its imports.
    """
    modules = {}
    for path in sorted([*package_directory.rglob("*.py"), *package_directory.rglob("*.pyi")]):
        parts = path.relative_to(package_directory.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        tree = ast.parse(path.read_text("utf-8") if path.suffix == ".py" else "")
        modules[name] = SourceModule(name=name, tree=tree, is_package=path.stem == "__init__")
    return modules


def iterate_imports(module):
    """Yield the local name and absolute dotted path of each import, at any nesting level."""
    package = module.name if module.is_package else module.name.rpartition(".")[0]
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name, alias.name
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield alias.asname or alias.name, f"{source}.{alias.name}"


def build_import_graph(modules):
    """Return, for each module's name, the names of the other `modules` that it imports."""
    graph = {}
    for name, module in modules.items():
        imported = {
            path if path in modules else path.rpartition(".")[0]
            for _, path in iterate_imports(module)
        }
        graph[name] = (imported & modules.keys()) - {name}
    return graph


def find_positional_constructions(modules, exempt_classes=()):
    """Return "module:line" for each NamedTuple or dataclass built from positional arguments.

    An argument that is named after its field is allowed, since it is as clear as a keyword. The
    one-row paths use that form, because a call of a class with keywords is slower.
    """
    imports = {name: dict(iterate_imports(module)) for name, module in modules.items()}
    records = {
        f"{name}.{node.name}": node
        for name, module in modules.items()
        for node in ast.walk(module.tree)
        if _is_record_definition(node) and node.name not in exempt_classes
    }

    def find_record(module_name, dotted_name):
        head, dot, tail = dotted_name.partition(".")
        path = imports[module_name].get(head, f"{module_name}.{head}") + dot + tail
        if definition := records.get(path) or records.get(dotted_name):
            return definition
        owner, _, name = path.rpartition(".")
        is_reexported = owner != module_name and name in imports.get(owner, ())
        return find_record(owner, name) if is_reexported else None

    locations = set()
    for name, module in modules.items():
        for call, callee in _iterate_positional_calls(module.tree):
            definition = find_record(name, callee)
            if definition and not _arguments_name_fields(call, definition):
                locations.add((name, call.lineno))
        for definition in filter(_is_record_definition, ast.walk(module.tree)):
            for call, callee in _iterate_positional_calls(definition):
                is_own_class = callee in ("cls", "self", "type(self)", "self.__class__")
                if is_own_class and not _arguments_name_fields(call, definition):
                    locations.add((name, call.lineno))
    return [f"{name}:{line}" for name, line in sorted(locations)]


def _arguments_name_fields(call, definition):
    """Return whether each argument is a variable or attribute whose name has its field's name."""
    fields = [member.target.id for member in definition.body if isinstance(member, ast.AnnAssign)]
    names = [getattr(argument, "id", getattr(argument, "attr", "")) for argument in call.args]
    return len(names) == len(fields) and all(
        f"_{field}_" in f"_{name}_" for field, name in zip(fields, names, strict=True)
    )


def _is_record_definition(node):
    if not isinstance(node, ast.ClassDef):
        return False
    if any(getattr(member, "name", None) == "__init__" for member in node.body):
        return False  # Its arguments are not its fields, so their order is an ordinary signature.
    decorators = [getattr(decorator, "func", decorator) for decorator in node.decorator_list]
    names = {ast.unparse(item).rpartition(".")[2] for item in [*node.bases, *decorators]}
    return bool(names & {"NamedTuple", "dataclass"})


def _iterate_positional_calls(tree):
    """Yield each call that passes positional arguments, and the name of what receives them."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Call) or not node.args:
            continue
        callee = node.func
        name = ast.unparse(callee).rpartition(".")[2]
        if name in ("map", "starmap", "partial") and len(node.args) > 1:
            callee = node.args[0]
        if isinstance(callee, ast.Subscript):  # A generic class with its type arguments.
            callee = callee.value
        yield node, ast.unparse(callee).removesuffix("._make")
