import shutil

import nbformat
import pytest
from nbclient import NotebookClient

from ..tiny import ROOT

pytestmark = pytest.mark.slow


def test_the_notebook_runs_as_it_stands_with_a_real_encoder(tmp_path):
    shutil.copytree(ROOT / "scripts" / "samples", tmp_path / "scripts" / "samples")
    folder = shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    notebook = nbformat.read(folder / "quickstart.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    assert "'label': 'delivery'" in notebook.cells[-1].outputs[-1].data["text/plain"]
    assert "<iframe" in notebook.cells[3].outputs[-1].data["text/html"]
    assert (folder / "routed.xlsx").exists()
