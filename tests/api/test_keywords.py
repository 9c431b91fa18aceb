"""Editors and type checkers see the same settings as the command line has."""

import importlib
import inspect
import re
import subprocess
import sys
import typing
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType

import pytest

import ssl_trainers
from ssl_trainers.cli.main import COMMANDS, main
from ssl_trainers.core.config import keywords
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.evaluation.sweep.trials import Sweep
from tests.helpers import ROOT

# `check` takes the settings of a user's method, and the other two have none.
FUNCTIONS = [*(name for name in COMMANDS if name not in ("check", "demo", "report")), "features"]
PROGRAM = """
from pathlib import Path
import ssl_trainers as st

class Own(st.Config):
    share: float = st.setting(0.5, "the share of images that are flipped")

st.train("simclr", "a", Path("b"), steps=3, image_size=[32, 24], init=Path("c"), devices=0)
st.train("simclr", "a", "b", val_data="c", minutes=1, temperature=0.1)
st.train("own.Method", "a", "b", share=0.2, hooks=[st.Hook()])
st.train("simclr", "a", "b", steps="many")  # refused
st.sweep("simclr", "a", "b", vary={"temperature": [0.1, 0.5]}, repeats=3, views=2)
st.sweep("simclr", "a", "b", vary="views=2..8", trials="many")  # refused
st.resume("a", towers=2, show_channels=1)
st.resume("a", tower=2)  # refused
st.resume("a", towers="two")  # refused
for mode in ("knn", "linear"):
    st.transfer("a", "b", out="c", mode=mode, layers="all", learning_rates=(0.1, 1), crop=1)
st.transfer("a", "b", out="c", label_per_class=3)  # refused
st.transfer("a", "b", out="c", labels_per_class=0.5)  # refused
st.score("a", "b", "c", extractor=Path("d"), image_size=32)
st.features("a", "b", layer="conv1", batch_size=None)
"""


def fields_of(name, monkeypatch):
    """Return the settings that the command of this name turns into flags."""
    if name in ("train", "sweep"):
        own = Sweep.fields() if name == "sweep" else {}
        return ssl_trainers.Config.fields() | Runtime.fields() | own
    command, classes = "embed" if name == "features" else name, []
    module = importlib.import_module(f"ssl_trainers.cli.{command}")
    monkeypatch.setattr(module, "add_settings", lambda _, *added: classes.extend(added))
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return {key: field for settings in classes for key, field in settings.fields().items()}


def types_in(hint):
    """Return the types that `hint` allows, where a tuple also allows a list or one item."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return set().union(*map(types_in, inner))
    if origin is typing.Literal:
        return set(map(type, inner))
    if origin is tuple:
        return {inner[0], Sequence[inner[0]]}
    return {Mapping[inner] if origin is dict else hint}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_keywords_are_the_settings(name, monkeypatch):
    declared = getattr(
        keywords, "RuntimeKeywords" if name == "resume" else f"{name.title()}Keywords"
    )
    place = f"{declared.__name__} in core/config/keywords.py"
    parameters = inspect.signature(getattr(ssl_trainers, name)).parameters
    hints = {k: hint for k, hint in typing.get_type_hints(declared).items() if k not in parameters}
    fields = {k: field for k, field in fields_of(name, monkeypatch).items() if k not in parameters}
    assert not (missing := fields.keys() - hints.keys()), f"Add {missing} to {place}."
    assert not (surplus := hints.keys() - fields.keys()), f"Remove {surplus} from {place}."
    last = list(parameters.values())[-1].annotation
    is_overloaded = name in ("train", "sweep")
    assert is_overloaded or last == typing.Unpack[declared], f"Unpack {place} in {name}."
    assert not declared.__required_keys__, f"Give total=False to {place}."
    for key, field in fields.items():
        allowed, needed = types_in(hints[key]), types_in(field.hint)
        fits = needed <= allowed and (NoneType in allowed) == field.optional
        assert fits or hints[key] is typing.Any, f"Make {key} of {place} match {field.hint}."


def test_mypy_accepts_right_calls_and_refuses_wrong_ones(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    package = ROOT / "ssl_trainers"
    # Only the signatures are read, because the whole package would take a minute.
    files = [package / "__init__.pyi", package / "utils" / "files.py", keywords.__file__]
    options = ["--follow-imports=skip", f"--cache-dir={tmp_path / 'cache'}"]
    command = [sys.executable, "-m", "mypy", *options, program, package / "api", *files]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+): error", output)}
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# refused")}, output
