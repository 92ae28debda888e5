"""What MkDocs needs to build the site from pages that are written for GitHub."""

import re
from pathlib import Path
from typing import Any

import griffe
from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.inlinepatterns import InlineProcessor, SimpleTextInlineProcessor
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}
BEFORE_CODE_SPANS, BEFORE_LINKS = 195, 175
"""Priorities among Python-Markdown's inline patterns."""


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages in the repository's root, whose links lead into `docs/`."""
    for source, page in ROOT_PAGES.items():
        text = (
            (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](").replace("](LICENSE", "](LICENSE.txt")
        )
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "LICENSE.txt", abs_src_path=str(ROOT / "LICENSE")))
    return files


def on_config(config: MkDocsConfig) -> None:
    fences = config.mdx_configs.setdefault("pymdownx.superfences", {})
    fences["custom_fences"] = [{"name": "math", "class": "math", "format": _displayed_formula}]
    config.markdown_extensions.append(_Syntax())


def _displayed_formula(source: str, *_: Any, **__: Any) -> str:
    return f'<div class="formula">{convert(source, display="block")}</div>'


class _InlineFormula(InlineProcessor):
    def handleMatch(self, match: re.Match[str], _: str) -> tuple[str, int, int]:
        return self.md.htmlStash.store(convert(match[1])), match.start(), match.end()


class _Syntax(Extension):
    """GitHub's formulas become MathML, which needs no script. Shapes such as `[body, 3] [m]` stay text."""

    def extendMarkdown(self, md: Markdown) -> None:
        md.inlinePatterns.register(_InlineFormula(r"\$`([^`]+)`\$", md), "formula", BEFORE_CODE_SPANS)
        md.inlinePatterns.register(SimpleTextInlineProcessor(r"(\])(?=\s?\[)"), "shape", BEFORE_LINKS)
        md.parser.blockprocessors.deregister("reference")


class PublicNames(griffe.Extension):
    """Lists each name in an `__all__`, even one that has no docstring or shares its name with a module.

    Python exports the function of such a name, but Griffe finds the module.
    """

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        packages = [pkg, *(module for module in pkg.modules.values() if not module.is_alias)]
        exported = [
            (package, name, pkg.modules_collection[package.imports.get(name, f"{package.path}.{name}")])
            for package in packages
            for name in map(str, package.exports or ())
        ]
        for package, name, target in exported:
            target.docstring = target.docstring or griffe.Docstring("", parent=target)
            if package.members[name] is not target:
                package.members[name] = griffe.Alias(name, target, parent=package)
