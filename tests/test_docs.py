import re

import pytest

from ssl_trainers.conformance import Conformance
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_manuals_method_conforms(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    names = {"__name__": __name__}
    exec(next(block for block in blocks if "class UpsideDown" in block), names)
    suite = Conformance(names["UpsideDown"], tmp_path)
    for check in ("trains", "towers", "montages"):
        suite.check(check)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
