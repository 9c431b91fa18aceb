"""Teachers, and rows from all towers."""

from dataclasses import replace

import numpy as np
import pytest

from ssl_trainers import Outcome, train
from ssl_trainers.utils.deferred import ops
from tests.helpers import metrics, state
from tests.toys import Line


class Taught(Line):
    def build_model(self):
        return [replace(part, teacher_momentum=0.6) for part in super().build_model()]

    def compute_losses(self, batch):
        with batch.as_teacher():
            teacher = ops.sum(self.line(ops.zeros((1, 3))))
        student = ops.sum(self.line(ops.zeros((1, 3))))
        return Outcome({"line": student + 5 * teacher}, {"teacher": teacher})


def test_a_teacher_follows_along_a_cosine_is_what_the_step_sees_and_passes_no_gradient(
    data, tmp_path
):
    rule = {"optimizer": "sgd", "learning_rate": 1, "checkpoint_every": 1, "log_every": 1}
    train(Taught, data / "train", tmp_path, steps=4, **rule)
    teacher = 0.0
    for step, line in enumerate(metrics(tmp_path)):
        assert line["teacher"] == pytest.approx(2 * teacher, abs=1e-5)
        tau, student = 1 - 0.4 * (np.cos(np.pi * step / 4) + 1) / 2, -(step + 1)
        teacher = tau * teacher + (1 - tau) * student
        saved = state(tmp_path, step + 1)
        np.testing.assert_allclose(saved["line/dense/bias"], student)
        np.testing.assert_allclose(saved["teacher/line/dense/bias"], teacher, rtol=1e-5)


class Ordered(Line):
    """Its loss depends on every row and on its place in the global batch."""

    def compute_losses(self, batch):
        rows = batch.from_all_towers(self.line(batch.random.normal((3,))))
        return Outcome({"line": ops.mean(ops.square(ops.cumsum(rows, axis=0)))})


def test_rows_from_all_towers_keep_their_order_and_their_gradients(data, tmp_path):
    for towers in (1, 4):
        train(
            Ordered, data / "train", tmp_path / str(towers), steps=2, optimizer="sgd", towers=towers
        )
    for name, value in state(tmp_path / "1").items():
        np.testing.assert_allclose(state(tmp_path / "4")[name], value, rtol=1e-5)
