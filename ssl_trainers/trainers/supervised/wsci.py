"""Niu, Tang, Veeraraghavan and Sabharwal, "Learning from Noisy Web Data with Category-level
Supervision", CVPR 2018. Images whose features are reconstructed badly are taken for outliers.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, DEFAULT_STEPS, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.method.variables import named_layers
from ssl_trainers.core.optimization.optimizers import Adam, Optimizer
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.labels.attributes import read_attributes
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.classification import Classification
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.evaluators.wrong_labels import Suspects
from ssl_trainers.losses import correct
from ssl_trainers.losses.distances import unit_length
from ssl_trainers.losses.noisy_labels import inlier_weights, log_likelihood
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.resample import smooth_resize
from ssl_trainers.preprocess.views import USUAL_CROP, fixed_views
from ssl_trainers.trainers.shared import EpochDecayConfig
from ssl_trainers.trainers.supervised.base import ChosenLabels, Classifier, LabelsConfig
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

_THUMBNAIL = 32, 32
_LENGTH = 16  # of normalised features: their errors then spread over the range in which ω falls
_USUAL_EPOCHS, _FEWEST_STEPS = 40, 200


class WSCIConfig(EpochDecayConfig, LabelsConfig):
    init: str | None = setting(
        "timm/resnet18.a1_in1k",
        "the backbone: a run, a ResNet on Hugging Face or a slim checkpoint",
    )
    steps: int | None = setting(
        None,
        f"by default {_USUAL_EPOCHS} epochs, within {_FEWEST_STEPS} and {DEFAULT_STEPS}",
        at_least=1,
    )
    attributes: str | None = setting(
        None, "text or CSV with a row per attribute and a column per class; by default one-hot"
    )
    latent_size: int | None = setting(None, "the number of attributes; they give it", at_least=1)
    beta: float = setting(1e-3, "β, the weight of the reconstruction", at_least=0)
    weighting: bool = setting(True, "weigh outliers down")
    weight_gradient: bool = setting(True, "let the gradient pass through the weights")
    normalise: bool = setting(True, "scale each image's features to the same length")
    kernel_deviation: float | None = setting(
        None, "standard deviation of the initial kernels; by default Glorot's", above=0
    )
    learning_rate: float = 3e-3
    epsilon_hat: bool = setting(
        True, "add Adam's epsilon before its bias correction, as the paper's TensorFlow 1 does"
    )
    fine_tune: bool = setting(False, "train the backbone too, but for its batch norms")
    test_crop: float = setting(USUAL_CROP, "central share of each side", above=0, at_most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "attributes", self.attributes and os.path.abspath(self.attributes))

    def resolved(self, data: DataInfo) -> Self:
        return (
            super().resolved(data).replace(latent_size=self.latent_size or len(self.matrix(data)))
        )

    def total_steps(self, examples: int) -> int | None:
        if self.steps or self.epochs or self.minutes:
            return super().total_steps(examples)
        # Trained for longer on a small set, the autoencoder learns the outliers too.
        return min(max(_USUAL_EPOCHS * examples // self.batch_size, _FEWEST_STEPS), DEFAULT_STEPS)

    def make_optimizer(self) -> Optimizer:
        rule = super().make_optimizer()
        return replace(rule, epsilon_hat=self.epsilon_hat) if isinstance(rule, Adam) else rule

    def matrix(self, data: DataInfo) -> np.ndarray:
        if self.attributes:
            return read_attributes(Path(self.attributes), data.classes)
        return np.eye(len(data.classes), dtype=np.float32)


class PretrainedSides(ChosenLabels):
    def default_side(self, typical: int) -> int:
        if not self.config.input_scaling:
            return super().default_side(typical)
        # The central crop then has the side at which the weights were trained.
        return math.ceil(architecture(self.config).family.pretrained_side / USUAL_CROP)


class WSCI(Classifier[WSCIConfig]):
    """Classify by class attributes on a trained backbone, and weigh foreign images down."""

    data_spec_class = PretrainedSides
    learns_features = False
    trial_settings: ClassVar[Mapping[str, Any]] = {"init": None}

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The backbone is usually frozen, so its defaults for fine-tuning are left out."""
        inherited = super().inherited_settings(stored, given)
        kept = {name: inherited[name] for name in (*ARCHITECTURE, "options") if name in inherited}
        return kept | {name: stored.get(name) for name in ("image_size", "image_interpolation")}

    def build_model(self) -> list[Part]:
        config, a = self.config, self.config.latent_size or 0
        self.build_backbone()
        (d,) = self.map_shapes(self.data.height, self.data.width)[FEATURES]
        self.encoder = models.feature_encoder(d, a, config.kernel_deviation)
        self.decoder = models.feature_decoder(d, a, config.kernel_deviation)
        self.classifier = models.AttributeClassifier(a, len(self.data.classes))
        trained, frozen = [self.encoder, self.decoder], [self.classifier]
        (trained if config.fine_tune else frozen).insert(0, self.backbone)
        for _, layer in named_layers(self.backbone, ""):
            if isinstance(layer, models.BatchNorm):
                layer.trainable = False
        return [Part("frozen", frozen, optimizer=None), self.main_part("classifier", *trained)]

    def starting_weights(self, fresh: Arrays, loaded: Arrays) -> Arrays:
        matrix = self.config.matrix(self.data)
        if len(matrix) != self.config.latent_size:
            raise UserError(f"There are {len(matrix)} attributes. Leave out --latent-size.")
        return loaded | {"attributes/matrix": matrix}

    def precomputation(self) -> tuple[Callable[[Batch], Mapping[str, Tensor]], object] | None:
        config = self.config
        return (
            None
            if config.fine_tune
            else (self.seen, (config.test_crop, config.normalise and _LENGTH))
        )

    def seen(self, batch: Batch) -> dict[str, Tensor]:
        (centre,) = fixed_views(batch.images.shape[1:3], self.config.test_crop)
        x = self.backbone(images := centre.cut(batch.images))[FEATURES]
        x = _LENGTH * unit_length(x) if self.config.normalise else x
        return {"x": x, "thumbnails": smooth_resize(images, _THUMBNAIL)}

    def compute_losses(self, batch: Batch) -> Outcome:
        config = self.config
        seen = self.seen(batch) if config.fine_tune else batch.annotations
        mu, v = self.encoder(x := seen["x"])
        z = mu + ops.exp(v / 2) * batch.random.normal((mu.shape[1],))
        ell = log_likelihood(ops.stop_gradient(x), self.decoder(z))
        omega = inlier_weights(ell, ops.max(batch.from_all_towers(ell)))
        weights = omega if config.weight_gradient else ops.stop_gradient(omega)
        logits = self.classifier(z)
        entropies = -ops.sum(
            ops.log_softmax(logits) * ops.one_hot(batch.labels, logits.shape[1]), 1
        )

        # Sums over the global batch: with Adam's epsilon of 1 in the paper, the scale matters.
        weighted = config.batch_size * ops.mean(
            weights * entropies if config.weighting else entropies
        )
        reconstruction = -config.batch_size * ops.mean(ell)
        scalars = {
            "losses/weighted_cls_loss": weighted,
            "losses/reconstruction_loss": reconstruction,
            "accuracy/train_accuracy": ops.mean(correct(logits, batch.labels)),
        }
        lightest = Montage(ops.take(seen["thumbnails"], ops.argsort(ell)[:16], axis=0), 2, 8)
        loss = weighted + config.beta * reconstruction
        return Outcome(
            {"classifier": loss}, scalars, {"imgs/lightest": lightest}, {}, {"omega": omega}
        )

    def examine(self, batch: Batch) -> dict[str, Tensor]:
        """Classify and reconstruct from the mean μ, so that nothing is random."""
        mu, _ = self.encoder(x := self.seen(batch)["x"])
        ell = log_likelihood(x, self.decoder(mu))
        return {"probabilities": ops.softmax(self.classifier(mu)), "log_likelihood": ell}

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        return {f"labels/{name}": values for name, values in self.examine(batch).items()}

    def probabilities(self, batch: Batch) -> Tensor:
        return self.examine(batch)["probabilities"]

    def evaluators(self) -> list[Evaluator]:
        features = [FeatureQuality()] if self.config.fine_tune else []
        return [Classification(), *features, Outliers()]


class Outliers(Suspects):
    """This evaluator lists the examples that the autoencoder reconstructs worst."""

    file_stem = "outliers"

    def examine(self, run: LoadedRun, images: ImageSet) -> tuple[np.ndarray, np.ndarray, Arrays]:
        found = run.apply(run.trainer.examine, images)
        ell = found["log_likelihood"]
        weights = ops.convert_to_numpy(inlier_weights(ell, ell.max()))
        return found["probabilities"], ell, {"weight": weights, "log_likelihood": ell}
