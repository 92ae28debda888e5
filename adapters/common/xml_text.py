"""An XML file as a tree that can be edited, and saved with all other text as it was."""

import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import ArrayLike

_ATTRIBUTE = re.compile(rb"""\s+([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_START_TAG = re.compile(rb"<(?P<tag>[^\s/>]+)(?:%b)*(?P<end>\s*/?>)" % _ATTRIBUTE.pattern)
_ROUNDING = 2e-7
"""Of a number in float32, as a part of it."""

Splice = tuple[int, int, bytes]
"""The start and end of some bytes, and what takes their place."""


def trimmed(text: bytes) -> bytes:
    """`text` without blanks before it or NULs after it. MuJoCo reads past both, and expat does not."""
    body, _, rest = text.partition(b"\0")
    return text if rest.strip(b"\0 \r\n") else body.lstrip()


class Document:
    """In the tree at `root`, tags and attributes may be changed and elements added. New ones become first children."""

    def __init__(self, path: Path) -> None:
        self.path, self.text = path, path.read_bytes()
        # MuJoCo allows "--" in a comment, and expat does not.
        self._bare = re.sub(rb"(?s)<!--.*?-->", lambda comment: b" " * len(comment[0]), self.text)
        self._read: dict[Element, tuple[int, str, dict[str, str]]] = {}
        self._closed: dict[Element, int] = {}
        parser, builder = expat.ParserCreate(), TreeBuilder()
        skipped = len(self._bare) - len(self._bare.lstrip())

        def start(tag: str, attributes: dict[str, str]) -> None:
            self._read[builder.start(tag, dict(attributes))] = skipped + parser.CurrentByteIndex, tag, attributes

        def end(tag: str) -> None:
            self._closed[builder.end(tag)] = skipped + parser.CurrentByteIndex

        parser.StartElementHandler, parser.EndElementHandler = start, end
        try:
            parser.Parse(trimmed(self._bare), True)
        except expat.ExpatError as error:
            raise ValueError(f"{path} is not well-formed XML ({error}); correct that place") from error
        self.root = builder.close()
        if b"\0" in trimmed(self.text):
            raise ValueError(f"{path} is in UTF-16, which MuJoCo cannot read; save it as UTF-8")

    def edited(self) -> bytes:
        """The file's text, with the changes to the tree."""
        text = self.text
        splices = [splice for element in self._read for splice in self._splices(element)]
        for start, end, new in sorted(splices, key=lambda splice: splice[:2])[::-1]:
            text = text[:start] + new + text[end:]
        return text

    def _splices(self, element: Element) -> list[Splice]:
        start, old_tag, old = self._read[element]
        found, splices = _START_TAG.match(self.text, start), list[Splice]()
        assert found is not None
        for given in _ATTRIBUTE.finditer(self.text, found.end("tag"), found.start("end")):
            if (name := given[1].decode()) not in element.attrib:
                splices.append((*given.span(), b""))
            elif element.attrib[name] != old[name]:
                splices.append((given.start(2) + 1, given.end(2) - 1, _escaped(element.attrib[name])))
        if added := {name: value for name, value in element.items() if name not in old}:
            splices.append((found.start("end"), found.start("end"), _attributes(added)))
        tag, is_empty = element.tag.encode(), found["end"].endswith(b"/>")
        if element.tag != old_tag:
            places = [start + 1] if is_empty else [start + 1, self._closed[element] + 2]
            splices += [(place, place + len(old_tag), tag) for place in places]
        if new := [child for child in element if child not in self._read]:
            outer = self._indent(element)
            inner = next((self._indent(child) for child in element if child in self._read), outer and outer + b"  ")
            children = b"".join(_serialised(child, inner, inner[len(outer) :] if outer else b"  ") for child in new)
            if is_empty:
                splices.append((*found.span("end"), b">%b%b</%b>" % (children, outer, tag)))
            else:
                # A comment on the tag's line stays there.
                rest = re.compile(rb"[ \t]*(?=\r?\n)").match(self._bare, found.end()) or found
                splices.append((rest.end(), rest.end(), children))
        return splices

    def _indent(self, element: Element) -> bytes:
        """The line break and the spaces before an element that starts a line."""
        start = self._read[element][0]
        found = re.search(rb"\r?\n[ \t]*\Z", self.text[max(start - 400, 0) : start])
        return found[0] if found else b""


def _escaped(value: str) -> bytes:
    return escape(value, {'"': "&quot;", "'": "&apos;"}).encode()


def _attributes(attributes: dict[str, str]) -> bytes:
    return b"".join(b' %b="%b"' % (name.encode(), _escaped(value)) for name, value in attributes.items())


def _serialised(element: Element, indent: bytes, step: bytes) -> bytes:
    tag, inside = element.tag.encode(), b"".join(_serialised(x, indent and indent + step, step) for x in element)
    end = b">%b%b</%b>" % (inside, indent, tag) if inside else b"/>"
    return b"%b<%b%b%b" % (indent, tag, _attributes(element.attrib), end)


def child(parent: Element, tag: str, **attributes: str) -> Element:
    """The first child with this tag. If there is none, it is added with these attributes."""
    if (found := parent.find(tag)) is None:
        parent.append(found := Element(tag, attributes))
    return found


def set_numbers(element: Element, name: str, values: ArrayLike, noise: float = 0) -> None:
    """Set the first numbers of an attribute. One that is right to within float32 and `noise` keeps its spelling."""
    words = re.findall(r"(\s*)(\S+)", element.get(name, ""))
    for place, value in enumerate(np.ravel(values)):
        text = str(np.float32(value if abs(value) > noise else 0)).removesuffix(".0")
        if place == len(words):
            words.append((" " * bool(place), text))
        elif abs(float(words[place][1]) - value) > noise + _ROUNDING * abs(value):
            words[place] = words[place][0], text
    if (joined := "".join(map("".join, words))) != element.get(name, "").rstrip():
        element.set(name, joined)


def path_from(folder: Path, path: Path) -> str:
    """How a file in `folder` names `path`."""
    folder, path = folder.resolve(), path.parent.resolve() / path.name
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()
