"""A run's backbone or classifier becomes a folder of weights, settings and a model card."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
from safetensors.numpy import save_file

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.variables import named_layers, own_weights
from ssl_trainers.core.state.hub import DESCRIPTION
from ssl_trainers.core.state.pytorch_files import PREPROCESSOR, WEIGHTS, from_disk
from ssl_trainers.engines.base import Arrays
from ssl_trainers.exports.pytorch.heads import Classifier, classifier_of
from ssl_trainers.exports.pytorch.preprocessing import Preprocessing
from ssl_trainers.exports.subjects import Subject
from ssl_trainers.models.backbones.weight_table import Counterpart, Library, NoCounterpart
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.models.scaling import OWN_SCALINGS
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import write_json, write_text

_CARD = "README.md"
FILE_NAMES = (WEIGHTS, DESCRIPTION, PREPROCESSOR, _CARD)
_PROBLEM_TYPES = {
    "softmax": "single_label_classification",
    "sigmoid": "multi_label_classification",
    "linear": "regression",
}


def require_one_backbone(run: StoredRun, library: Library, network: str, layer: str | None) -> None:
    """Refuse what no --model would help with, before the run is loaded."""
    if run.takes_videos or network in ("generator", "refiner"):
        raise UserError(f"{library} has only networks that read images. Give --format onnx.")
    if not run.trainer.has_one_backbone:
        raise UserError(
            f"{run.name} joins several encoders, which {library} cannot. Teach one network by "
            f"'train distill --teacher {run.name} --model resnet18 --resnet-variant torchvision', "
            "and export that."
        )
    if layer not in (None, FEATURES):
        raise UserError(f"--format {library} writes the whole backbone. Leave out --layer.")


@dataclass(frozen=True)
class ModelFolder:
    library: Library
    run: StoredRun
    subject: Subject
    network: Counterpart
    reading: Preprocessing
    classifier: Classifier | None

    @classmethod
    def of(cls, library: Library, run: StoredRun, subject: Subject, weights: Arrays) -> Self:
        """The variables of the run's networks must hold its `weights`."""
        design, scope = architecture(run.trainer.config), "backbone/"
        own = {n.removeprefix(scope): v for n, v in weights.items() if n.startswith(scope)}
        images, maps, outputs = _observed(run, subject, pixels := subject.trial_inputs["images"])
        size, classifier = tuple(images.shape[1:3]), None
        try:
            design.family.counterpart(library, own, size, None)  # Its refusal comes first.
            if design.input_scaling in OWN_SCALINGS:
                raise NoCounterpart(
                    "it cannot scale each image by its own statistics. Train without "
                    f"--input-scaling {design.input_scaling}"
                )
            if "layer" not in subject.notes:
                classifier = classifier_of(run, *_features_and_map(maps, design.layers), outputs)
            head = classifier.head if classifier else None
            network = design.family.counterpart(library, own, size, head)
        except NoCounterpart as reason:
            raise UserError(f"{run.name} has no counterpart in {library}: {reason}.") from None
        # A probe sees its crop as it is, but a trained classifier enlarges it to the whole size.
        crop = size[0] / pixels.shape[1]
        is_enlarged = classifier and crop == 1
        scaling = design.input_scaling or "0.5/0.5"
        reading = Preprocessing(
            size,
            getattr(run.config, "test_crop", 1.0) if is_enlarged else crop,
            subject.notes["image_fit"],
            subject.notes["interpolation"],
            scaling,
            subject.notes["pixel_ranges"],
            models.InputScaling(scaling).compute_output_shape(images.shape)[-1],
        )
        return cls(library, run, subject, network, reading, classifier)

    @property
    def ends(self) -> dict[str, Any]:
        """Describe the library's input and output, which differ from those of other formats."""
        shape = [None, self.reading.channels, *self.reading.size]
        ends = {"input": {"name": "pixel_values", "shape": shape}}
        if self.classifier:
            ends["output"] = {"name": "logits", "shape": [None, len(self._names)]}
        return ends

    def save(self, path: str) -> Callable[[np.ndarray], np.ndarray]:
        """Write the folder, and return a function of pixels that runs it as --init reads it."""
        (folder := Path(path)).mkdir()
        variables = {name: np.asarray(v, order="C") for name, v in self.network.variables.items()}
        save_file(variables, folder / WEIGHTS, {"format": "pt"})
        write_json(folder / DESCRIPTION, self._description())
        if self.library == "transformers":
            write_json(folder / PREPROCESSOR, self.reading.for_transformers())
        write_text(folder / _CARD, self._card())

        design, weights, _ = from_disk(folder)
        backbone = models.backbone(design, len(self.reading.ranges))
        for scope, layer in named_layers(backbone, "backbone"):
            for variable in own_weights(layer):
                variable.assign(weights[f"{scope}/{variable.name}"])

        def outputs(pixels: np.ndarray) -> np.ndarray:
            maps = backbone(_observed(self.run, self.subject, pixels)[0])
            features, last_map = _features_and_map(maps, design.layers)
            return self.classifier.predictions(features, last_map) if self.classifier else features

        return outputs

    @property
    def _names(self) -> list[str]:
        return self.subject.notes.get("classes") or self.subject.notes.get("targets", [])

    def _description(self) -> dict[str, Any]:
        description, names = dict(self.network.description), self._names
        if not self.reading.is_picture:
            description["pixel_ranges"] = self.reading.ranges
        if self.library == "timm":
            counted = {"num_classes": len(names)}
            notes = description.pop("pretrained_cfg") | self.reading.for_timm() | counted
            labels = {"label_names": names} if names else {}
            return description | counted | labels | {"pretrained_cfg": notes}
        if self.classifier:
            description["problem_type"] = _PROBLEM_TYPES[self.classifier.activation]
            description["id2label"] = dict(enumerate(names))
            description["label2id"] = {name: number for number, name in enumerate(names)}
        return description | {"num_channels": self.reading.channels}

    def _card(self) -> str:
        text = Path(__file__).with_name("card.jinja").read_text("utf-8")
        return jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True).render(
            self.subject.notes,
            library=self.library,
            network=self.run.config.model,
            record=self.run.record,
            step=self.run.step,
            is_imported=self.run.is_imported,
            reading=self.reading,
            activation=self.classifier and self.classifier.activation,
            loader="AutoModelForImageClassification" if self.classifier else "AutoModel",
        )


def _observed(run: StoredRun, subject: Subject, pixels: np.ndarray) -> tuple[Tensor, Any, Any]:
    """Return what the backbone sees of `pixels`, what it gives, and the subject's outputs.

    Methods crop and resize in their own ways before the backbone, and only a call tells how.
    """
    backbone, calls = run.trainer.backbone, []

    def recording(images: Tensor, **options: Any) -> Any:
        calls.append((images, backbone(images, **options)))
        return calls[-1][1]

    run.trainer.backbone = recording
    try:
        outputs = ops.convert_to_numpy(subject.function(ops.convert_to_tensor(pixels)))
    finally:
        run.trainer.backbone = backbone
    if len(calls) != 1:
        raise UserError(f"{run.name} does not simply call its backbone. Give another --format.")
    return *calls[0], outputs


def _features_and_map(maps: Any, layers: list[str]) -> tuple[np.ndarray, np.ndarray]:
    return ops.convert_to_numpy(maps[FEATURES]), ops.convert_to_numpy(maps[layers[-1]])
