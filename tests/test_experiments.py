"""Every recipe's settings are valid. The training itself is replaced."""

import re
import runpy
import sys

import numpy as np
import pytest

import ssl_trainers
from ssl_trainers.api.rank import RankSettings
from ssl_trainers.api.score import Scoring
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide
from ssl_trainers.evaluation.embedding import Embedding
from ssl_trainers.evaluation.transfer.protocol import TransferProtocol
from ssl_trainers.losses.joint_embedding import vicreg_terms
from ssl_trainers.trainers.registry import METHODS
from tests.helpers import ROOT, numpy, tensor

BASE = ROOT / "experiments" / "_base.py"
SCRIPTS = sorted(set(BASE.parent.glob("*.py")) - {BASE})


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


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_recipe_without_arguments_shows_its_usage(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name])
    monkeypatch.syspath_prepend(script.parent)
    with pytest.raises(SystemExit, match=f"python experiments/{script.name}"):
        runpy.run_path(str(script))


def test_vicreg_weighs_its_terms_as_the_paper_does(monkeypatch):
    config = check(ROOT / "experiments/vicreg_paper.py", monkeypatch)[0]
    z = np.random.default_rng(0).normal(0, 0.5, (16, 2, 4)).astype(np.float32)
    weighted = config.variance_weight * numpy(vicreg_terms(tensor(z)).variance)
    of_each_view = np.mean(1 - np.sqrt(z.var(axis=0, ddof=1) + 1e-4), axis=1)
    assert weighted == pytest.approx(25 * of_each_view.sum(), rel=1e-5)
    assert config.min_crop_area == 0.2


def test_the_stl10_recipes_differ_in_the_pretraining_alone(monkeypatch):
    baseline = check(script := ROOT / "experiments/supervised_paper.py", monkeypatch)[0]
    pretraining, _, protocol = check(ROOT / "experiments/spot_artifacts_paper.py", monkeypatch)
    fine_tuning = dict(entry.split("=") for entry in protocol.training) | {
        "model": pretraining.model,
        "head": "flatten",
        "image_size": 96,
        "epochs": protocol.epochs,
        "batch_size": protocol.batch_size,
        "learning_rate": protocol.learning_rates[0],
        "test_crop": protocol.crop,
    }
    assert type(baseline).parse(fine_tuning) == baseline
    assert protocol.ten_crop == ("ten_crop" in script.read_text())


def check(script, monkeypatch, further=""):
    checked = []
    words = re.findall(r"\w+", script.read_text() + BASE.read_text())
    figures = dict.fromkeys(words, 0.0)  # whichever it prints

    def train(method, data, out, image_root=None, **settings):
        classes = METHODS[method].config_class, Runtime
        checked.extend(
            c.parse(own) for c, own in zip(classes, divide(settings, *classes), strict=True)
        )

    def transfer(*paths, **settings):
        checked.append(TransferProtocol.parse(settings))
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
    monkeypatch.syspath_prepend(script.parent)  # as Python does for a script
    runpy.run_path(str(script))
    assert checked
    return checked
