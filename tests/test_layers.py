"""The source follows the layering of docs/architecture.md, and constructs records by keyword."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from python_sources import build_import_graph, find_positional_constructions, parse_modules
from rust_sources import build_module_graph

ROOT = Path(__file__).parents[1]
PUBLIC_PACKAGES = ["metrics", "preprocessing", "postprocessing"]
#: A module may import from its own layer and from earlier ones. The longest matching name applies.
#: Top-level modules that are not listed are utilities, and belong to the first layer.
LAYERS = [
    ["_serialization.schema", "_serialization.invariants", "_serialization.json_codec"],
    ["_statistics"],
    ["_data"],
    ["_serialization", "_base", "_constraints", "_scoring"],
    ["_meta_estimator"],
    [*PUBLIC_PACKAGES, "datasets"],
    ["demo"],
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names}
#: In a public package, each subpackage implements a method, and each module is shared by the
#: methods, with these exceptions. Shared code does not import from a method.
SHARED_SUBPACKAGES = ["postprocessing._thresholds"]
METHOD_MODULES = ["metrics._scorer", "preprocessing._reweighing"]


def get_layer_index(module_name):
    parts = module_name.split(".")[1:]
    for length in range(len(parts), 0, -1):
        if (prefix := ".".join(parts[:length])) in LAYER_INDICES:
            return LAYER_INDICES[prefix]
    assert len(parts) <= 1, f"{module_name} is in no layer. Add its package to LAYERS."
    return 0


def get_role(module):
    """Return "shared" or "method" for a module inside a public package, and None for others."""
    parts = module.name.split(".")[1:]
    if len(parts) < 2 or parts[0] not in PUBLIC_PACKAGES:
        return None
    component = ".".join(parts[:2])
    if module.is_package or len(parts) > 2:
        return "shared" if component in SHARED_SUBPACKAGES else "method"
    return "method" if component in METHOD_MODULES else "shared"


def find_layer_violations(modules):
    return [
        f"{importer} imports {imported}"
        for importer, imported_names in build_import_graph(modules).items()
        for imported in sorted(imported_names)
        if get_layer_index(imported) > get_layer_index(importer)
        or (get_role(modules[importer]), get_role(modules[imported])) == ("shared", "method")
    ]


def find_cycle(graph):
    """Return the nodes of one cycle in `graph`, each of which depends on the next, or []."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][:0:-1]
    return []


@pytest.fixture(scope="module")
def package_modules():
    modules = parse_modules(ROOT / "python/evenhand")
    assert "evenhand.metrics" in modules
    return modules


def test_python_imports_follow_the_layers(package_modules):
    assert find_layer_violations(package_modules) == []


def test_python_imports_have_no_cycle(package_modules):
    assert find_cycle(build_import_graph(package_modules)) == []


def test_python_records_are_constructed_by_keyword(package_modules):
    # SavedKey is an annotation with a single field, so its argument order cannot be wrong.
    assert find_positional_constructions(package_modules, exempt_classes=["SavedKey"]) == []


def test_rust_core_imports_have_no_cycle():
    graph = build_module_graph(ROOT / "rust/core/src")
    assert any(graph.values())
    assert find_cycle(graph) == []


# The tests below apply each check to small sources, to show that it can fail.


def write_sources(directory, sources):
    for name, source in sources.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8")
    return directory


@pytest.fixture
def parse_sources(tmp_path):
    return lambda sources: parse_modules(write_sources(tmp_path / "evenhand", sources))


IMPORT_STATEMENTS = [
    "import evenhand._data.table",
    "from evenhand._data import table",
    "from evenhand._data.table import Table",
    "from .._data.table import Table",
    "if TYPE_CHECKING:\n    from evenhand._data.table import Table",
    "def load():\n    from evenhand._data.table import Table",
]


@pytest.mark.parametrize("statement", IMPORT_STATEMENTS)
def test_find_layer_violations_reports_only_imports_from_a_later_layer(parse_sources, statement):
    importers = ["_statistics/a.py", "_serialization/schema.py", "_serialization/b.py"]
    modules = parse_sources({"_data/table.py": "", **dict.fromkeys(importers, statement)})
    assert find_layer_violations(modules) == [
        "evenhand._serialization.schema imports evenhand._data.table",
        "evenhand._statistics.a imports evenhand._data.table",
    ]


def test_find_layer_violations_reports_a_shared_module_that_imports_a_method(parse_sources):
    statement = "from evenhand.metrics._method.solver import solve"
    importers = ["metrics/__init__.py", "metrics/_shared.py", "metrics/_method/plot.py"]
    modules = parse_sources(
        {"metrics/_method/solver.py": "", **dict.fromkeys(importers, statement)}
    )
    assert find_layer_violations(modules) == [
        "evenhand.metrics._shared imports evenhand.metrics._method.solver"
    ]


def test_find_layer_violations_raises_for_a_package_without_a_layer(parse_sources):
    modules = parse_sources({"_data/table.py": "", "_new/a.py": IMPORT_STATEMENTS[0]})
    with pytest.raises(AssertionError, match="is in no layer"):
        find_layer_violations(modules)


@pytest.mark.parametrize("statement", IMPORT_STATEMENTS)
def test_find_cycle_reports_a_python_cycle(parse_sources, statement):
    modules = parse_sources({"_data/table.py": "from . import other", "_data/other.py": statement})
    cycle = find_cycle(build_import_graph(modules))
    assert sorted(cycle) == ["evenhand._data.other", "evenhand._data.table"]


RECORD_DEFINITIONS = """\
class Point(NamedTuple):
    def shift(self):
        return type(self)(x=1)

@dataclasses.dataclass(frozen=True)
class Box: ...

@dataclass(init=False)
class Custom:
    def __init__(self, data): ...

class Plain: ...
"""


@pytest.mark.parametrize(
    ("source", "is_reported"),
    [
        ("from evenhand.records import Point; Point(1)", True),
        ("from evenhand.records import Point; Point(*values)", True),
        ("from evenhand.records import Point; Point._make(values)", True),
        ("from evenhand.records import Point; Point[int](1)", True),
        ("from evenhand.records import Point; map(Point, values)", True),
        ("from evenhand.records import Box as Alias; Alias(1, y=2)", True),
        ("from evenhand import records; records.Box(1)", True),
        ("from evenhand import Box; Box(1)", True),
        ("class Local(NamedTuple): make = classmethod(lambda cls: cls(1))", True),
        ("class Pair(NamedTuple): x: int; y: int; make = lambda cls: cls(y, x)", True),
        ("class Pair(NamedTuple): x: int; y: int; make = lambda cls: cls(x, old.y)", False),
        ("from evenhand.records import Point; Point(x=1, **fields)", False),
        ("from evenhand.records import Plain; Plain(1)", False),
        ("from evenhand.records import Custom; Custom(1)", False),
        ("from geometry import Point; Point(1)", False),
    ],
)
def test_find_positional_constructions_reports_only_records(parse_sources, source, is_reported):
    modules = parse_sources(
        {
            "__init__.py": "from .records import Box",
            "records.py": RECORD_DEFINITIONS,
            "a.py": source,
        }
    )
    assert find_positional_constructions(modules) == (["evenhand.a:1"] if is_reported else [])


@pytest.mark.parametrize(
    ("source", "has_cycle"),
    [
        ("use super::fit::Fit;", True),
        ("use crate::chain::fit::{self, Fit};", True),
        ("use crate::{\n    Error,\n    chain::{Shared, fit::Fit as Other},\n};", True),
        ("use super::Fit;", True),
        ("fn score() { crate::chain::fit::run() }", True),
        ("use super::Shared;", False),
        ("use std::fmt; // See super::fit::Fit.", False),
        ("#[cfg(test)]\nmod tests {\n    use crate::chain::fit::Fit;\n}", False),
    ],
)
def test_find_cycle_reports_a_rust_cycle(tmp_path, source, has_cycle):
    sources = {
        "lib.rs": "pub mod chain; pub struct Error;",
        "chain/mod.rs": "mod fit; mod score; pub use self::fit::Fit; pub struct Shared;",
        "chain/fit.rs": "use super::Shared; use super::score::Score;",
        "chain/score.rs": source,
    }
    cycle = find_cycle(build_module_graph(write_sources(tmp_path, sources)))
    assert sorted(cycle) == (["crate::chain::fit", "crate::chain::score"] if has_cycle else [])
