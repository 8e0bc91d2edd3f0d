"""MkDocs hooks: the README as the first page, the files that pages link to, and the generated reference."""

import posixpath
import re
from pathlib import Path

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import pyro_ops
from pyro_ops.cli import main

DOCS = Path(__file__).resolve().parent
README = DOCS.parent / "README.md"
_LINK = re.compile(r"(?<=\]\()(?!https://)[^)# ]+(?=[)#])")
_PUBLIC_MODULES = ("guides", "likelihoods", "plots", "problems")


def _address(path: Path) -> str:
    """Where a file of the repository stands in the site."""
    if path == README:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return "repository/" + path.relative_to(DOCS.parent).as_posix()


def _commands() -> str:
    page = ["# Commands"]
    for name, command in main.commands.items():
        context = click.Context(command, info_name=f"pyro-ops {name}", terminal_width=100)
        page.append(f"## {name}\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(page)


def _python() -> str:
    names = [name for name in pyro_ops.__all__ if name not in (*_PUBLIC_MODULES, "data")]
    names += [f"{module}.{name}" for module in _PUBLIC_MODULES for name in getattr(pyro_ops, module).__all__]
    return "\n\n".join(["# Python", *(f"::: pyro_ops.{name}" for name in names)])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    outside = {README}
    for page in (README, *DOCS.rglob("*.md")):
        targets = ((page.parent / link).resolve() for link in _LINK.findall(page.read_text(encoding="utf-8")))
        outside |= {target for target in targets if target.is_file() and not target.is_relative_to(DOCS)}
    for path in outside:
        files.append(File.generated(config, _address(path), abs_src_path=str(path)))
    for address, content in {"commands.md": _commands(), "python.md": _python()}.items():
        files.append(File.generated(config, address, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links are written for the repository, so that the pages also read as plain Markdown."""
    if not page.file.abs_src_path:
        return markdown
    folder, here = Path(page.file.abs_src_path).parent, posixpath.dirname(page.file.src_uri) or "."

    def moved(link: re.Match) -> str:
        target = (folder / link[0]).resolve()
        return posixpath.relpath(_address(target), here) if target.is_file() else link[0]

    return _LINK.sub(moved, markdown)
