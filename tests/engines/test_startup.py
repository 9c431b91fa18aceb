import importlib
import sys

import pytest

from ssl_trainers.engines.startup import _hidden


def test_a_spared_package_is_hidden_only_while_the_engine_starts(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with _hidden({"colorsys", "pytest"}):
        assert importlib.import_module("pytest") is pytest
        with pytest.raises(ImportError):
            importlib.import_module("colorsys")
    assert importlib.import_module("colorsys").rgb_to_hsv(1, 0, 0) == (0, 1, 1)
