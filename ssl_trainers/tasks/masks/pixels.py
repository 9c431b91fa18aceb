"""Heads on frozen maps learn from a sample of pixels, each with the maps' values at its place."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.labels.masks import IGNORED
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.engines.base import Arrays
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.resample import resize_matrix
from ssl_trainers.tasks.classifiers import LogisticRegression, logistic_regression, standardiser
from ssl_trainers.utils.cores import one_thread

MASKS = "task/masks"  # the annotation of training examples, as uint8 [stored, H, W]
_LARGEST_EMPHASIS, _LARGEST = 10.0, 6e4  # The second is within float16.
_PENALTY = 1e-2  # of the linear head
_IMPOSSIBLE = -1e4  # the logit of a class that no sampled pixel has
_MEASURED = 3000  # pixels, for the features' means and deviations
_RATES, _BATCH = (3e-3, 1e-3, 2e-4), 256


class Pixels(NamedTuple):
    features: np.ndarray  # float16 [P, D]
    classes: np.ndarray  # [P]

    @classmethod
    def joined(cls, parts: Sequence["Pixels"]) -> "Pixels":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def thinned(self, most: int) -> "Pixels":
        kept = evenly_spaced(len(self.classes), most)
        return Pixels(self.features[kept], self.classes[kept])


def joined_layers(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """Choose the last map of each size or, if all have one size as in a transformer, three."""
    names = [name for name in shapes if name != FEATURES]
    if len(by_size := {tuple(shapes[name][:2]): name for name in names}) > 1:
        return list(by_size.values())
    return list(dict.fromkeys(names[(len(names) - 1) * quarters // 4] for quarters in (2, 3, 4)))


def class_emphasis(counts: np.ndarray) -> np.ndarray:
    """Weigh each class by the inverse root of its pixels, since mIoU counts small ones alike."""
    weights = np.minimum((counts.max() / counts.clip(1)) ** 0.5, _LARGEST_EMPHASIS, dtype=float)
    return weights * counts.sum() / (weights @ counts)


def sample_pixels(
    maps: Sequence[np.ndarray],
    mask: np.ndarray,
    emphasis: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> Pixels:
    """Draw pixels of one image in proportion to their classes' `emphasis`. Maps are [h, w, c]."""
    odds = np.pad(emphasis, (0, IGNORED + 1 - len(emphasis)))[mask.ravel()]
    places = random.choice(len(odds), count, p=odds / odds.sum()) if odds.any() else np.arange(0)
    values = [_resize(x.shape[:2], mask.shape)[places] @ x.reshape(-1, x.shape[-1]) for x in maps]
    return Pixels(
        np.hstack(values).clip(-_LARGEST, _LARGEST).astype(np.float16), mask.ravel()[places]
    )


def linear_head(pixels: Pixels, classes: int, columns: np.ndarray | slice = slice(None)) -> Arrays:
    """Return the variables of a `PixelHead` that reads only these `columns` of the features."""
    seen, labels = np.unique(pixels.classes, return_inverse=True)
    fitted = next(
        logistic_regression(pixels.features[:, columns].astype(np.float32), labels, [_PENALTY])
    )
    model, kernel = (
        cast(LogisticRegression, fitted).as_linear(),
        np.zeros((pixels.features.shape[1], len(seen))),
    )
    kernel[columns] = model.kernel
    return _for_all_classes({"kernel": kernel, "bias": model.bias}, "", seen, classes)


def hidden_head(
    pixels: Pixels, classes: int, widths: Sequence[int], hidden: int, steps: int
) -> Arrays:
    """Return the variables of a `PixelHead` with a hidden layer, after about so many `steps`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    shift, gain = standardiser(pixels.thinned(_MEASURED).features.astype(np.float32))
    # Each map gets the same share of the variance, so the image's few channels are not drowned.
    gain *= np.repeat(np.minimum(np.max(widths) / np.array(widths), 36) ** 0.5, widths)
    x, seen = pixels.features - shift, np.unique(pixels.classes)
    x *= gain
    epochs = max(1, round(steps * _BATCH / len(x) / len(_RATES)))
    options = {"batch_size": min(_BATCH, len(x)), "max_iter": epochs, "n_iter_no_change": epochs}
    model = MLPClassifier(hidden, alpha=0.1, warm_start=True, random_state=0, **options)
    with one_thread(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate in _RATES:
            model.set_params(learning_rate_init=rate).fit(x, pixels.classes)
    (kernel, output_kernel), (bias, output_bias) = model.coefs_, model.intercepts_
    if len(seen) == 2:  # scikit-learn then has one logit, that of the second class.
        output_kernel, output_bias = (
            np.pad(output_kernel, ((0, 0), (1, 0))),
            np.pad(output_bias, (1, 0)),
        )
    kernel = gain[:, None] * kernel
    variables = {"kernel": kernel, "bias": bias - shift @ kernel}
    variables |= {"output_kernel": output_kernel, "output_bias": output_bias}
    return _for_all_classes(variables, "output_", seen, classes)


def sum_of_heads(hidden: Arrays, linear: Arrays, share: float) -> Arrays:
    """Add a share of a linear head's logits z, through further units: z = relu(z) − relu(−z)."""
    units = {n: np.concatenate([hidden[n], linear[n], -linear[n]], axis=-1) for n in linear}
    passed = share * np.eye(len(linear["bias"]), dtype=np.float32)
    return hidden | units | {"output_kernel": np.vstack([hidden["output_kernel"], passed, -passed])}


def _for_all_classes(variables: Arrays, last: str, seen: np.ndarray, classes: int) -> Arrays:
    kernel, bias = (
        np.zeros((len(variables[f"{last}kernel"]), classes)),
        np.full(classes, _IMPOSSIBLE),
    )
    kernel[:, seen], bias[seen] = variables[f"{last}kernel"], variables[f"{last}bias"]
    widened = variables | {f"{last}kernel": kernel, f"{last}bias": bias}
    return {name: np.ascontiguousarray(values, np.float32) for name, values in widened.items()}


@lru_cache(maxsize=16)
def _resize(old: Size, new: Size) -> sparse.csr_array:
    """Return [new pixels, old pixels], which resizes as a `PixelHead` does."""
    return sparse.kron(*(sparse.csr_array(m) for m in map(resize_matrix, old, new)), format="csr")
