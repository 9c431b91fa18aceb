"""Every recipe's settings are valid. The training itself is replaced."""

import re
import runpy
import sys

import pytest

import ssl_trainers
from ssl_trainers.api.ranking import RankSettings
from ssl_trainers.api.scoring import Scoring
from ssl_trainers.core.runtime import Runtime
from ssl_trainers.core.settings import divide
from ssl_trainers.evaluation.augmented import Embedding
from ssl_trainers.evaluation.protocol import Protocol
from ssl_trainers.trainers.registry import METHODS
from tests.helpers import ROOT

SCRIPTS = sorted((ROOT / "experiments").glob("*.py"))


def test_every_method_has_a_quick_and_a_paper_recipe():
    expected = {
        f"{method.replace('-', '_')}_{scale}" for method in METHODS for scale in ("quick", "paper")
    }
    assert expected <= {script.stem for script in SCRIPTS}


@pytest.mark.parametrize(
    "variant", ["reconstruction", "switch", "multi-branch", "pose JSON MASKS", "hard-pool FILE"]
)
def test_variant_of_trinet(variant, monkeypatch):
    check(ROOT / "experiments/metric_paper.py", monkeypatch, variant)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_recipe(script, monkeypatch):
    check(script, monkeypatch)


def check(script, monkeypatch, further=""):
    checked = []
    figures = dict.fromkeys(re.findall(r"\w+", script.read_text()), 0.0)  # whichever it prints

    def train(method, data, out, image_root=None, **settings):
        classes = METHODS[method].config_class, Runtime
        checked.extend(
            c.parse(own) for c, own in zip(classes, divide(settings, *classes), strict=True)
        )

    def transfer(*paths, **settings):
        checked.append(Protocol.parse(settings))
        return figures

    def score(*paths, **settings):
        checked.append(Scoring.parse(settings))
        return figures

    def rank(*paths, **settings):
        checked.append(RankSettings.parse(settings))
        return figures | {"CMC": [0.0]}

    usage = next(line for line in script.read_text().splitlines() if script.name in line)
    monkeypatch.setattr(sys, "argv", usage.split()[1:] + further.split())
    monkeypatch.setattr(ssl_trainers, "train", train)
    monkeypatch.setattr(ssl_trainers, "transfer", transfer)
    monkeypatch.setattr(ssl_trainers, "evaluate", lambda *_, **__: figures)
    monkeypatch.setattr(ssl_trainers, "sample", lambda *_, **__: [])
    monkeypatch.setattr(ssl_trainers, "score", score)
    monkeypatch.setattr(ssl_trainers, "embed", lambda *_, image_root, **s: Embedding.parse(s))
    monkeypatch.setattr(ssl_trainers, "rank", rank)
    scores = dict.fromkeys(("before", "after"), figures)
    monkeypatch.setattr(ssl_trainers, "refine", lambda *_, **__: scores)
    runpy.run_path(str(script))
    assert checked
