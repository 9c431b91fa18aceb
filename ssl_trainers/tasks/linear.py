"""The weights of a linear model, and how to read them off a function that only predicts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Predictor = Callable[[np.ndarray], np.ndarray]  # from features [N, D] to predictions [N, outputs]
_ROWS_AT_ONCE = 256
_TOLERANCE = 1e-3  # as a share of each output's range


@dataclass(frozen=True, eq=False)
class Linear:
    """It predicts activation(features @ kernel + bias)."""

    kernel: np.ndarray  # [D, outputs]
    bias: np.ndarray  # [outputs]
    activation: str  # by its name in Keras

    def __call__(self, features: np.ndarray) -> np.ndarray:
        from scipy.special import expit, softmax

        logits = features @ self.kernel + self.bias
        if self.activation == "softmax":
            return softmax(logits, axis=1)
        return expit(logits) if self.activation == "sigmoid" else logits


def as_linear(predict: Predictor, features: np.ndarray) -> Linear | None:
    """Return the linear model that agrees with `predict` on `features` [N, D], if there is one.

    A step along each feature in turn, from their mean, shows that feature's weights.
    """
    from scipy.special import logit

    sample = features[:: -(-len(features) // _ROWS_AT_ONCE)].astype(np.float64)
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    steps = np.maximum(spread, spread.mean() / 100) if spread.any() else np.ones_like(spread)
    answers = [predict(mean[None])]
    for start in range(0, len(mean), _ROWS_AT_ONCE):
        axes = np.eye(min(_ROWS_AT_ONCE, len(mean) - start), len(mean), start)
        answers.append(predict(mean + axes * steps))
    answered = np.concatenate(answers, dtype=np.float64)
    if answered.ndim != 2:
        return None
    # Another kind of model may agree on the examples that it has seen, but not between them.
    trials = np.concatenate([sample, (sample + np.roll(sample, 1, axis=0)) / 2])
    wanted = predict(trials).astype(np.float64)
    tolerance = _TOLERANCE * np.ptp(wanted, axis=0) + 1e-6 * np.abs(wanted).max(axis=0)
    for activation, inverse in {"linear": np.asarray, "softmax": np.log, "sigmoid": logit}.items():
        with np.errstate(all="ignore"):  # The wrong inverse gives NaN, which agrees with nothing.
            logits = inverse(answered)
            kernel = (logits[1:] - logits[0]) / steps[:, None]
            model = Linear(kernel, logits[0] - mean @ kernel, activation)
            if (np.abs(model(trials) - wanted) <= tolerance).all():
                return model
    return None
