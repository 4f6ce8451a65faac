"""Every example in the manual and the docstrings runs, and prints what it shows."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest
from expected_warnings import SEARCH_WARNINGS, SHORT_FIT_WARNINGS, ignore_warnings

pytestmark = ignore_warnings(*SEARCH_WARNINGS, *SHORT_FIT_WARNINGS)
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RELEASED_PAGES = {
    f"{path.stem}, {page.split()[0]}": page
    for path in sorted(ROOT.glob("tests/documentation/released_examples/*.txt"))
    for page in path.read_text("utf-8").split("# page: ")[1:]
}
MODULES = [
    importlib.import_module(f"evenhand.{name}")
    for name in ("preprocessing", "postprocessing", "metrics", "datasets", "exceptions")
]
PUBLIC_OBJECTS = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def format_anchor(heading):
    """Return the anchor that GitHub and MyST generate for `heading`."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def run_doctest(text, namespace):
    session = doctest.DocTestParser().get_doctest(text, namespace, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(session, clear_globs=False)
    assert attempted > failed == 0
    namespace.update(session.globs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_code_blocks_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace = {}
    for language, code in re.findall(r"```(python|pycon)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        else:
            run_doctest(code, namespace)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [format_anchor(heading) for heading in headings]


@pytest.mark.parametrize("page", RELEASED_PAGES.values(), ids=RELEASED_PAGES)
def test_released_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, code = page.split("\n", 1)
    exec(compile(code, name, "exec"), {})


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name):
    run_doctest(PUBLIC_OBJECTS[name].__doc__, {})


def test_api_overview_lists_every_parameter_with_its_default():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#)", text, re.DOTALL | re.MULTILINE))
    for name, public_object in PUBLIC_OBJECTS.items():
        if inspect.isclass(public_object) and not issubclass(public_object, Warning):
            for key, parameter in inspect.signature(public_object).parameters.items():
                default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
                assert f"`{key}{default}`".replace("'", '"') in sections[name]


def test_readme_manual_table_links_every_page():
    manual_section = (ROOT / "README.md").read_text(encoding="utf-8").split("\n## Manual\n")[1]
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in manual_section
