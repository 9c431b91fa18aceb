"""A describer turns images into short vectors, by frozen encoders whose features are cached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.batch import with_prefix
from ssl_trainers.core.state.checkpoints import evaluated_weights
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.checks.thumbnails import SIDE
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluation.fit.encoders import DEFAULT_ENCODERS, open_encoders
from ssl_trainers.evaluation.fit.pretraining import pretrain, reading_side, workspace
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.trainers.supervised.fitted import Branch
from ssl_trainers.utils.console import log

_COMPONENTS, _AT_ONCE = 256, 5000  # The second is a number of images.
_VARIANCE_FLOOR = 0.01  # of a block's mean variance, as in `fit`
_PIXEL_SHARE, _STATISTICS_SHARE = 0.33, 0.25  # of the variance
_MOST_AT_FULL_SIZE, _MOST_AT_HALF_SIZE = 750, 5000  # images for DINOv2 on a CPU, in two minutes
_FEWEST_PRETRAINED, _IMAGES_PER_SECOND, _LONGEST_PRETRAINING = 50, 20, 90  # The last is seconds.


class Description(NamedTuple):
    vectors: np.ndarray  # [N, d], on principal axes in falling order
    lengths: np.ndarray  # [N], of the standardised features; about 1, and more for unusual images
    probabilities: np.ndarray | None  # [N, outputs], if a model of classes or tags describes


class Encoders(NamedTuple):
    given: list[TrainedBranch]
    are_default: bool
    warnings: list[str]

    @classmethod
    def open(cls, names: Sequence[str], command: str) -> Self:
        given, warnings = open_encoders(names, command)
        return cls(given, not names, warnings)


@dataclass(frozen=True)
class Describer:
    engine: Engine
    branches: Sequence[TrainedBranch]
    head: Arrays = field(default_factory=dict)  # of a run of `fit`; it then weighs the features
    activation: str | None = None

    @classmethod
    def of_encoders(cls, encoders: Encoders, images: ImageSet, compute: Compute) -> Self:
        """Fit the default encoders to the number of `images`. Without any, pretrain on those."""
        engine, given, branches = compute.start(), encoders.given, list(encoders.given)
        has_slow = encoders.are_default and given and DEFAULT_ENCODERS[0] in given[0].branch.origin
        if has_slow and not engine.accelerator and len(images) > _MOST_AT_FULL_SIZE:
            is_kept = len(images) <= _MOST_AT_HALF_SIZE or len(given) == 1
            branches[:1] = [given[0].shrunk(0.5)] * is_kept
        if not given and len(images) >= _FEWEST_PRETRAINED:
            branches = [_pretrained_on(random_subset(images, _AT_ONCE), compute)]
        if images.reading.is_measured or not branches:
            branches.append(TrainedBranch.of_statistics(images))
        return cls(engine, [replace(one, precision=compute.precision) for one in branches])

    @classmethod
    def of_fit(cls, run: RunFolder, compute: Compute) -> Self:
        """Take the run apart, so that the features which `fit` has cached serve again."""
        settings, checkpoint = run.read().settings, run.checkpoint()
        weights = evaluated_weights(checkpoint, checkpoint.names)
        branches = [
            TrainedBranch.within(Branch(**fields), name, weights, compute.precision)
            for name, fields in sorted(settings["branches"].items())
        ]
        if activation := settings.get("activation"):  # A model of masks has none.
            return cls(compute.start(), branches, dict(with_prefix("head/", weights)), activation)
        networks = [one for one in branches if one.branch.architecture]
        side = run.read().data.height
        return cls(compute.start(), [one.changed(side=one.branch.side or side) for one in networks])

    def describe(self, sets: Sequence[ImageSet], thumbnails: np.ndarray | None) -> Description:
        """Return a row for each image of the `sets`. Their `thumbnails` add the coarse layout.

        The scales and the axes come from a sample, so the full features are never all held.
        """
        from sklearn.utils.extmath import randomized_svd  # slow to import

        count = sum(map(len, sets))
        names = ", ".join(one.branch.origin for one in self.branches)
        log.info(f"Encoding {count:,} images by {names}")
        chunks = np.array_split(np.arange(count), -(-count // _AT_ONCE))
        sampled = chunks[0] if len(chunks) == 1 else evenly_spaced(count, _AT_ONCE)
        sample = self._blocks(sets, sampled, thumbnails)
        mean, scale, gain = self._weights(sample, thumbnails is not None)
        ends = np.cumsum([block.shape[1] for block in sample])[:-1]

        def joined(blocks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            parts = np.split((np.hstack(blocks) - mean) * scale, ends, axis=1)
            squares = [np.square(part).mean(axis=1) for part in parts]
            return np.hstack(list(map(unit_rows, parts))), np.sqrt(np.mean(squares, axis=0))

        x = joined(sample)[0] * gain
        centre = x.mean(axis=0)
        axes = randomized_svd(x - centre, min(_COMPONENTS, *x.shape), n_iter=2, random_state=0)[2]
        vectors, lengths = np.empty((count, len(axes)), np.float32), np.empty(count, np.float32)
        logits = []
        for rows in chunks:
            blocks = sample if len(chunks) == 1 else self._blocks(sets, rows, thumbnails)
            x, lengths[rows] = joined(blocks)
            vectors[rows] = (x * gain - centre) @ axes.T
            logits += [x @ self.head["kernel"] + self.head["bias"]] if self.head else []
        return Description(vectors, lengths, self._probabilities(logits))

    def _blocks(
        self, sets: Sequence[ImageSet], rows: np.ndarray, thumbnails: np.ndarray | None
    ) -> list[np.ndarray]:
        parts = list(_subsets(sets, rows))
        blocks = [x for one in self.branches for x in one.features(self.engine, parts).values()]
        if thumbnails is not None and not self.head:
            cells = thumbnails[rows].reshape(-1, SIDE // 2, 2, SIDE // 2, 2)
            blocks.append(cells.mean(axis=(2, 4), dtype=np.float32).reshape(len(rows), -1))
        return blocks

    def _weights(self, blocks: list[np.ndarray], has_pixels: bool) -> list[np.ndarray]:
        """Return each feature's mean, its scale, and the gain of its block in the whole."""
        if self.head:
            return [self.head[name] for name in ("mean", "scale", "gain")]
        means, variances = [x.mean(axis=0) for x in blocks], [x.var(axis=0) for x in blocks]
        shares = np.ones(sum(len(one.branch.blocks) for one in self.branches))
        if len(shares) > 1 and self.branches[-1].branch.layers == ["moments"]:
            shares[-1] = (len(shares) - 1) * _STATISTICS_SHARE / (1 - _STATISTICS_SHARE)
        if has_pixels:  # They share one scale, or the noise around an object would outweigh it.
            variances[-1][:] = variances[-1].mean()
            shares = np.append(shares, shares.sum() * _PIXEL_SHARE / (1 - _PIXEL_SHARE))
        scales = [(v + _VARIANCE_FLOOR * v.mean() + 1e-12) ** -0.5 for v in variances]
        gains = np.repeat(np.sqrt(shares / shares.sum()), list(map(len, means)))
        return [np.concatenate(means), np.concatenate(scales), gains.astype(np.float32)]

    def _probabilities(self, logits: list[np.ndarray]) -> np.ndarray | None:
        if self.activation == "softmax":
            return softmax(np.vstack(logits), axis=1)
        return expit(np.vstack(logits)) if self.activation == "sigmoid" else None


def half_whitened(vectors: np.ndarray, components: int = 128) -> np.ndarray:
    """Return unit vectors in which minor axes count for more, as in `fit`'s graph."""
    kept = vectors[:, :components]
    return unit_rows(kept / (np.square(kept).mean(axis=0) + np.float32(1e-8)) ** 0.25)


def _pretrained_on(images: ImageSet, compute: Compute) -> TrainedBranch:
    seconds = min(len(images) / _IMAGES_PER_SECOND, _LONGEST_PRETRAINING)
    where = {name: getattr(compute, name) for name in ("backend", "devices", "precision")}
    run = pretrain(workspace([images], purpose="curation"), [images], seconds, where)
    own = TrainedBranch.open(str(run))
    return own.changed(origin="its own pretraining", side=reading_side(own.branch.side or 0))


def _subsets(sets: Sequence[ImageSet], rows: np.ndarray) -> Iterator[ImageSet]:
    for images in sets:
        if len(own := rows[(rows >= 0) & (rows < len(images))]):
            yield images.subset(own)
        rows = rows - len(images)
