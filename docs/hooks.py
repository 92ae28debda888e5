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
    """Chooses what the API reference shows."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Hide special methods, and the attributes that the class's docstring describes."""
        text = cls.docstring.value if cls.docstring else ""
        for name, member in cls.members.items():
            if name.startswith("_") or (re.search(rf"^ +{name}:", text, re.MULTILINE) and not member.docstring):
                member.public = False

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Where a function and its module share a name, Python exports the function, but Griffe finds the module."""
        packages = [pkg, *(module for module in pkg.modules.values() if not module.is_alias)]
        exported = [
            (package, name, pkg.modules_collection[path])
            for package in packages
            for name, path in package.imports.items()
            if name in (package.exports or ())
        ]
        for package, name, target in exported:
            package.members[name] = griffe.Alias(name, target, parent=package)
