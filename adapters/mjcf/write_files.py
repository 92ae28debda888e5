"""An MJCF with the files that it includes, and how they are saved in another place."""

import copy
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from steel_jax.adapters.common.xml_text import Document, child, path_from

_FOLDERS = {"mesh": "meshdir", "hfield": "meshdir", "skin": "meshdir", "texture": "texturedir", "model": ""}
"""The compiler's setting for the folder of each kind of asset."""


class Files:
    """The documents of one model: `main`, and one for each `<include>`."""

    def __init__(self, path: Path) -> None:
        self.main, self.included = Document(path), dict[Element, Document]()
        documents = [self.main]
        for document in documents:
            for include in document.root.iter("include"):
                # MuJoCo looks beside the main file first.
                places = (owner.path.parent / include.attrib["file"] for owner in (self.main, document))
                self.included[include] = Document(next(place for place in places if place.is_file()))
                documents.append(self.included[include])

    def children(self, parent: Element) -> Iterator[Element]:
        """An element's children, with the contents of each `<include>` in its place."""
        for element in parent:
            yield from self.children(self.included[element].root) if element in self.included else [element]

    def below(self, parent: Element) -> Iterator[Element]:
        """The same for all its descendants."""
        for element in self.children(parent):
            yield element
            yield from self.below(element)

    def sections(self, *tags: str) -> list[Element]:
        """The top-level elements with these tags."""
        return [element for element in self.children(self.main.root) if element.tag in tags]

    def setting(self, tag: str, name: str) -> Element:
        """The `<option>` or `<compiler>` whose attribute `name` counts, or else one to give it to."""
        given = [section for section in self.sections(tag) if name in section.attrib]
        return given[-1] if given else child(self.main.root, tag)

    def placed(self, target: Path) -> dict[Path, bytes]:
        """The texts to save, the main one first.

        An included file that has changed is replaced if `target` is the main file. Otherwise it is copied beside
        `target`, with that file's stem before its name.
        """
        changed = {x.path: text for x in self.included.values() if (text := x.edited()) != x.text}
        if target.resolve() == self.main.path.resolve():
            return {target: self.main.edited()} | changed
        if any(target.resolve() == document.path.resolve() for document in self.included.values()):
            raise ValueError(f"{self.main.path} includes {target}, so it cannot take its place; choose another target")
        files, texts = copy.deepcopy(self), {target: b""}
        files._move_assets(target.parent)
        texts[target] = files._with_includes_saved(files.main, target, texts)
        return texts

    def _with_includes_saved(self, document: Document, target: Path, texts: dict[Path, bytes]) -> bytes:
        for include in document.root.iter("include"):
            included = self.included[include]
            place = included.path
            if (text := self._with_includes_saved(included, target, texts)) != included.text:
                place = target.with_name(f"{target.stem}.{place.name}")
                while place in texts:
                    place = place.with_stem(f"{place.stem}_")
                texts[place] = text
            _point(include, "file", target.parent, place)
        return document.edited()

    def _move_assets(self, folder: Path) -> None:
        """Name each asset so that it is found from a main file in `folder`."""
        home, settings = self.main.path.parent, {"meshdir": "", "texturedir": ""}
        for compiler in self.sections("compiler"):
            settings = {name: compiler.get(name, compiler.get("assetdir", old)) for name, old in settings.items()}
        used = set()
        for document in (self.main, *self.included.values()):
            for asset in (element for element in document.root.iter() if element.tag in _FOLDERS):
                setting = _FOLDERS[asset.tag]
                usual = home / settings.get(setting, "")
                for name in (name for name in asset.attrib if name.startswith("file")):
                    # MuJoCo also looks beside the file that names the asset.
                    places = [
                        place for up in (usual, document.path.parent) if (place := up / asset.attrib[name]).is_file()
                    ]
                    if places:
                        _point(asset, name, usual if setting else folder, places[0])
                    used.add(setting)
        for name in sorted(used & set(settings)) if folder.resolve() != home.resolve() else ():
            owners = [x for x in self.sections("compiler") if {name, "assetdir"} & set(x.attrib)]
            _point(owners[-1] if owners else child(self.main.root, "compiler"), name, folder, home / settings[name])


def _point(element: Element, name: str, folder: Path, path: Path) -> None:
    """Make an attribute lead from `folder` to `path`, unless it does."""
    if name not in element.attrib or (folder / element.attrib[name]).resolve() != path.resolve():
        element.set(name, path_from(folder, path))
