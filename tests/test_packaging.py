import re
import runpy
import tomllib
from pathlib import Path

import mujoco
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def test_install_leaves_any_mujoco_3_in_place():
    """Every other MuJoCo package brings `mujoco-core`, which overwrites it."""
    extras = [line for name, lines in EXTRAS.items() if name not in ("dev", "benchmarks") for line in lines]
    (found,) = [x for x in map(Requirement, PROJECT["dependencies"] + extras) if x.name.startswith("mujoco")]
    assert found.name == "mujoco"
    assert all(version in found.specifier for version in ("3.0.0", "3.11.0", "4.2.0"))


def test_mujoco_that_is_too_old_is_named_with_its_mend(monkeypatch):
    reader = str(ROOT / "adapters" / "mjcf" / "__init__.py")
    monkeypatch.setattr(mujoco, "__version__", "3.11.0")
    runpy.run_path(reader)
    monkeypatch.setattr(mujoco, "__version__", "3.3.7")
    with pytest.raises(ImportError, match=r"3\.11 or later.*pip uninstall mujoco"):
        runpy.run_path(reader)


def test_manual_lists_every_extra():
    page = (ROOT / "docs" / "install.md").read_text(encoding="utf-8")
    table = page.partition("## Extras")[2].partition("\n## ")[0]
    assert {name for row in re.findall(r"^\|(.*?)\|", table, re.MULTILINE) for name in row.split("`")[1::2]} == {
        *EXTRAS
    }
