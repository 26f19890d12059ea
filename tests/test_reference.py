import runpy
from pathlib import Path

from tests.support.needs import need_module

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_is_what_the_code_says():
    need_module("starlette")
    generated = runpy.run_path(str(DOCS / "generate_reference.py"))["reference"]()
    stored = (DOCS / "reference.md").read_text("utf-8")
    assert stored.splitlines() == generated.splitlines(), "Run: python docs/generate_reference.py"
