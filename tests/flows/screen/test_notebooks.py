from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize(
    ("name", "shown"), [("query_a_screen", "image/png"), ("model_and_hull", "e_above_hull")]
)
def test_the_example_notebooks_run(db, tmp_path, name, shown):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert shown in str(notebook.cells[-1].outputs)
