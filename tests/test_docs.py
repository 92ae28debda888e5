import html
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.docs
ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "notebooks"
PAGES = {path.stem: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


@pytest.mark.parametrize("name", sorted(name for name, text in PAGES.items() if "```python" in text))
def test_code_of_a_page_runs_from_top_to_bottom(name, tmp_path):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGES[name], re.DOTALL | re.MULTILINE))
    if "import torch" in code:
        pytest.importorskip("torch")
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    for picture in re.findall(rf"\]\(({name}_\w+\.png)\)", PAGES[name]):
        assert (tmp_path / picture).exists(), "a picture that is named after its page must be drawn by the page's code"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", folder], check=True, cwd=ROOT)
    return {path.stem: path.read_text(encoding="utf-8") for path in folder.glob("*.html")}


@pytest.mark.parametrize(
    "path", ["steel_jax", "steel_jax.adapters", "steel_jax.envs", "steel_jax.rl", "steel_jax.sysid"]
)
def test_reference_has_each_public_name_with_its_own_docstring(path, site):
    module = importlib.import_module(path)
    entries = dict(re.findall(r'<h3 id="([\w.]+)"(.*?)(?=<h[23] |\Z)', site["api"], re.DOTALL))
    for name in module.__all__:
        text = html.unescape(re.sub(r"<[^>]*>", "", entries[f"{path}.{name}"]))
        if inspect.isfunction(function := getattr(module, name)) and function.__doc__:
            assert function.__doc__.splitlines()[0].replace("`", "") in text


def test_every_formula_becomes_mathml(site):
    formulas = re.findall(r"<math .*?</math>", site["equations"])
    assert len(formulas) == len(re.findall(r"```math|\$`[^`]+`\$", PAGES["equations"]))
    assert not [formula for formula in formulas if "\\" in formula], "an unknown command is left as text"


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_notebook_runs_and_keeps_its_pictures(name, monkeypatch, tmp_path):
    if name == "walking_robot":
        pytest.importorskip("jax2onnx")
    monkeypatch.setenv("SAMPLES", "8000")
    book = nbclient.execute(
        nbformat.read(FOLDER / f"{name}.ipynb", 4), cwd=tmp_path if name == "walking_robot" else FOLDER, timeout=900
    )
    shown = [output.get("data", {}) for cell in book.cells for output in cell.get("outputs", ())]
    assert any("image/png" in data for data in shown)
    assert name == "identification" or any("<iframe srcdoc=" in data.get("text/html", "") for data in shown)
