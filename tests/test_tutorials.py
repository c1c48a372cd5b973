"""The tutorials run as a user would run them. Each checks its own results."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

NEED_DOWNLOADS = ("train_demo_model.py", "read_text.py", "quantize_ocr.py", "generate_text.py")
TUTORIALS = sorted(
    path for path in (Path(__file__).parents[1] / "tutorials").glob("*.py") if path.name not in NEED_DOWNLOADS
)


@pytest.mark.parametrize("tutorial", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial_runs(tutorial, tmp_path):
    run = subprocess.run([sys.executable, tutorial], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_example_in_the_readme_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert (names["probabilities"].shape, names["labels"].shape) == ((360, 10), (64,))


def test_the_example_of_state_runs():
    (example,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/state.md").read_text(), re.DOTALL
    )
    exec(example, names := {})
    assert names["add"].state["total"].tolist() == [2, 3, 4]


def test_the_listings_of_the_architecture_page_are_what_its_code_prints():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    code, listings = ("".join(re.findall(f"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text"))
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == listings
