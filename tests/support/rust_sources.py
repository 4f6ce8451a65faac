"""The dependencies between a Rust crate's modules, read from source that rustfmt has formatted."""

import re

_COMMENT = re.compile(r"//.*")
_INLINE_TEST_MODULE = re.compile(r"^#\[cfg\(test\)\]\n(pub\S* )?mod \w+ \{$.*?^\}", re.M | re.S)
_USE_DECLARATION = re.compile(r"\buse\s+([^;]+);")
_QUALIFIED_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
_INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def build_module_graph(source_directory):
    """Return, for each module's path, the paths of the modules whose items it uses.

    A re-exported item counts for the module that defines it. A module's use of its own submodules
    is excluded, because it is how a parent re-exports them. Inline test modules are excluded.
    """
    sources = _read_sources(source_directory)
    imports = {module: dict(_iterate_imports(source)) for module, source in sources.items()}

    def resolve_path(module, path):
        """Return the module that defines `path`, as written in `module`."""
        head, _, tail = path.partition("::")
        if head == "crate":
            return resolve_path("crate", tail)
        if head == "super":
            return resolve_path(module.rpartition("::")[0], tail)
        if head == "self":
            return resolve_path(module, tail)
        if f"{module}::{head}" in sources:
            return resolve_path(f"{module}::{head}", tail)
        imported = imports[module].get(head)
        if imported and not imported.startswith(f"{head}::") and imported != head:
            return resolve_path(module, f"{imported}::{tail}")
        return module

    graph = {}
    for module, source in sources.items():
        paths = [path for _, path in _iterate_imports(source)]
        paths += _QUALIFIED_PATH.findall(_USE_DECLARATION.sub("", source))
        targets = {resolve_path(module, path) for path in paths}
        graph[module] = {
            target for target in targets if not f"{target}::".startswith(f"{module}::")
        }
    return graph


def _read_sources(source_directory):
    sources = {}
    for path in sorted(source_directory.rglob("*.rs")):
        parts = path.relative_to(source_directory).with_suffix("").parts
        module = "::".join(["crate", *parts]).removesuffix("::mod").removesuffix("::lib")
        sources[module] = _COMMENT.sub("", _INLINE_TEST_MODULE.sub("", path.read_text("utf-8")))
    return sources


def _iterate_imports(source):
    """Yield the local name and the path of each item in the `use` declarations of `source`."""
    for declaration in _USE_DECLARATION.findall(source):
        while _INNERMOST_GROUP.search(declaration):
            declaration = _INNERMOST_GROUP.sub(_expand_group, declaration)
        for item in _split_items(declaration):
            path, _, alias = item.partition(" as ")
            path = path.removesuffix("::self")
            yield alias or path.rpartition("::")[2], path


def _expand_group(match):
    """Convert `a::{b, c}` to `a::b,a::c`."""
    return ",".join(match[1] + item for item in _split_items(match[2]))


def _split_items(text):
    return [item.strip() for item in text.split(",") if item.strip()]
