"""The confusion plot stays small, and never costs the results."""

import importlib
import json
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from ssl_trainers import evaluate, train, transfer
from ssl_trainers.metrics.classification import ClassificationScores, classification_scores
from ssl_trainers.tasks import confusion


def test_ten_thousand_classes_take_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(confusion, "save_figure", lambda *_: None)  # slow while memory is traced
    importlib.import_module("matplotlib.figure")
    labels, classes = np.arange(20_000) % 10_000, [f"class {n}" for n in range(10_000)]
    predictions = np.where(labels == 9_000, 77, labels)
    tracemalloc.start()
    try:
        scores = classification_scores(ClassificationScores.of(labels, predictions), classes)
        confusion.plot_confusion(tmp_path / "plot", {"accuracy": (labels, predictions)}, classes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # one whole matrix takes 800 MB
    assert len(json.dumps(scores)) < 1e6
    assert confusion.shown_classes(labels, predictions, 10_000)[:2].tolist() == [9_000, 77]


def test_classes_that_are_not_shown_are_pooled():
    labels, predictions = np.random.default_rng(0).integers(5, size=(2, 100))
    whole = confusion.pooled_counts(labels, predictions, np.arange(5), 5)
    np.testing.assert_array_equal(whole, confusion_matrix(labels, predictions))
    pooled = confusion.pooled_counts(labels, predictions, np.array([3, 1]), 5)
    assert pooled[0].tolist() == [whole[3, 3], whole[3, 1], whole[3, [0, 2, 4]].sum()]
    assert pooled.sum() == 100


def test_results_are_saved_before_any_plot(pretrained, data, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    train("supervised", data / "train", tmp_path / "run", steps=1, width=0.125, batch_size=4)
    monkeypatch.setattr(confusion, "save_figure", fail)
    with pytest.raises(MemoryError):
        evaluate(tmp_path / "run", data / "val", tmp_path / "a")
    with pytest.raises(MemoryError):
        transfer(pretrained, data / "train", out=tmp_path / "b", test_data=data / "val", mode="knn")
    evaluated, transferred = (json.loads((tmp_path / n / "results.json").read_text()) for n in "ab")
    assert evaluated["test_images"] == transferred["test"]["test_images"] == 21
