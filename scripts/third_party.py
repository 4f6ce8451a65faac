"""Gather the licences of what is linked into the extension, for the wheel to carry."""

import json
import re
import shutil
import subprocess
import tomllib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LICENSE_FILE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def run_command(command: str) -> str:
    return subprocess.check_output(command.split(), cwd=ROOT, encoding="utf-8")


def find_linked_crates() -> list[dict[str, str]]:
    """Return this platform's crates, excluding workspace members and build dependencies."""
    # `cargo metadata` has the paths, but only `cargo tree` resolves features as a build does.
    tree = run_command(
        "cargo tree --locked --package evenhand-bindings --edges normal,no-proc-macro --prefix none"
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(run_command("cargo metadata --locked --format-version 1"))["packages"]
    return [
        crate
        for crate in crates
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def is_covered(expression: str, declared: set[str]) -> bool:
    """Return whether the `declared` licences alone satisfy the SPDX `expression`."""
    if inner := re.search(r"\(([^()]*)\)", expression):
        placeholder = "met" if is_covered(inner[1], declared) else "unmet"
        return is_covered(expression.replace(inner[0], placeholder), declared | {"met"})
    alternatives = re.split(r" OR | ?/ ?", expression)
    return any(set(choice.split(" AND ")) <= declared for choice in alternatives)


def write_licenses() -> None:
    """Write the files that `license-files` lists. Exit if `license` does not cover a crate."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = set(project["license"].split(" AND "))
    crates_by_text = defaultdict(list)
    for crate in find_linked_crates():
        title = f"{crate['name']} {crate['version']} ({crate['license']})"
        if not is_covered(crate["license"] or "", declared):
            raise SystemExit(f"The license in pyproject.toml does not cover {title}.")
        crate_directory = Path(crate["manifest_path"]).parent
        files = [file for file in crate_directory.iterdir() if LICENSE_FILE.match(file.name)]
        if not files:
            raise SystemExit(f"{title} comes without a licence file.")
        for file in sorted(files):
            crates_by_text[file.read_text("utf-8").strip("\n")].append(f"{title}: {file.name}")

    sections = ["The Rust crates in evenhand's extension. Each text follows the crates it is from."]
    for text, crate_titles in crates_by_text.items():
        sections.append("\n".join(["=" * 100, *crate_titles, "-" * 100, text]))
    (ROOT / "LICENSE-CRATES.txt").write_text("\n\n".join(sections) + "\n", "utf-8")

    sysroot = Path(run_command("rustc --print sysroot").strip())
    notices = next(sysroot.glob("share/doc/rust*/COPYRIGHT-library.html"), None)
    if notices is None:
        raise SystemExit(f"{sysroot} lacks the standard library's notices. Use Rust from rustup.")
    shutil.copyfile(notices, ROOT / "LICENSE-RUST.html")
