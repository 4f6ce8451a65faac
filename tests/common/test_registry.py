"""No public name escapes the contract."""

import importlib
import inspect
import pickle
import pkgutil
import re
from pathlib import Path

import evenhand
import pytest
import registry
from datasets import APPLICANTS
from evenhand import datasets, exceptions
from registry import Capability, parametrize_entries

PUBLIC_MODULES = [
    importlib.import_module(f"evenhand.{module.name}")
    for module in pkgutil.iter_modules(evenhand.__path__)
    if not module.name.startswith("_") and module.name != "demo"
]
PUBLIC_OBJECTS = {
    name: value
    for module in PUBLIC_MODULES
    for name, value in vars(module).items()
    if name in module.__all__ or (not name.startswith("_") and not inspect.ismodule(value))
}


def test_registry_has_exactly_the_public_names():
    names = {name for entry in registry.ENTRIES for name in entry.names}
    assert names | {*registry.DATASET_LOADERS, *registry.WARNING_CLASSES} == PUBLIC_OBJECTS.keys()


@parametrize_entries()
def test_entry_declares_the_capabilities_of_its_result(entry):
    result = entry.build(APPLICANTS)
    is_own_class = type(result).__module__.startswith("evenhand")
    assert (Capability.PICKLE in entry.capabilities) == is_own_class
    assert (Capability.JSON in entry.capabilities) == (is_own_class and hasattr(result, "to_json"))
    assert (Capability.ROW_OUTPUT in entry.capabilities) == hasattr(result, "fit")
    parameters = inspect.signature(
        getattr(result, "fit", PUBLIC_OBJECTS[entry.names[0]])
    ).parameters
    assert Capability.WEIGHTS in entry.capabilities or "sample_weight" not in parameters


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_object_pickles_by_its_public_path(name):
    value = PUBLIC_OBJECTS[name]
    assert value.__module__ in [module.__name__ for module in PUBLIC_MODULES]
    assert pickle.loads(pickle.dumps(value)) is value


@pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS.keys() - registry.WARNING_CLASSES))
def test_signature_evaluates_every_annotation(name):
    value = PUBLIC_OBJECTS[name]
    methods = inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []
    for function in [value, *(method for key, method in methods if "annotate" not in key)]:
        if function.__module__.startswith("evenhand") and "__signature__" not in vars(function):
            for parameter in inspect.signature(function).parameters.values():
                assert (
                    parameter.name in ("self", "cls") or parameter.annotation is not parameter.empty
                )


@pytest.mark.parametrize("name", registry.WARNING_CLASSES)
def test_warning_class_is_filterable_documented_and_emitted(name):
    category = getattr(exceptions, name)
    assert issubclass(category, exceptions.EvenhandWarning)
    assert issubclass(category, UserWarning)
    page = Path(__file__).parents[2] / "docs/warnings.md"
    assert f"`{name}`" in page.read_text("utf-8")
    sources = Path(evenhand.__file__).parent.rglob("*.py")
    users = [path for path in sources if re.search(rf"\b{name}\b", path.read_text("utf-8"))]
    assert {path.name for path in users} - {"exceptions.py"}


@pytest.mark.parametrize("name", registry.DATASET_LOADERS)
def test_dataset_loader_returns_a_new_consistent_bunch(name):
    first, second = getattr(datasets, name)(), getattr(datasets, name)()
    assert list(first.frame) == [*first.feature_names, *first.target_names]
    assert first.data.index.equals(first.target.index)
    first.frame.iloc[0, 0] += 1
    assert first.frame.iloc[0, 0] != second.frame.iloc[0, 0]
    assert first.DESCR
