"""The public function `export`."""

from pathlib import Path
from typing import Literal, Unpack

from ssl_trainers.core.config.keywords import ExportKeywords
from ssl_trainers.core.config.method import as_size
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.core.method.encoder import require_backbone
from ssl_trainers.core.state.earlier_outputs import FILES, description_of, is_description
from ssl_trainers.core.state.output_guard import foreign_file_error, results_file, results_folder
from ssl_trainers.evaluators.generation.sampler import Sampler
from ssl_trainers.evaluators.protocols import RefinesPoses
from ssl_trainers.exports import subjects
from ssl_trainers.exports.checked import in_keras, write_checked, write_onnx
from ssl_trainers.exports.formats import FOLDERS, Format, require_possible
from ssl_trainers.exports.pytorch.folder import FILE_NAMES, ModelFolder, require_one_backbone
from ssl_trainers.models.backbones.onnx_encoder import ONNX_VARIABLE
from ssl_trainers.models.backbones.weight_table import Library
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.imported import open_run_or_weights
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, json_in, write_json

_BY_SUFFIX: dict[str, Format] = {".keras": "keras", ".onnx": "onnx", "": "savedmodel"}
_LIBRARIES: dict[str | None, Library] = {"timm": "timm", "transformers": "transformers"}


class Exporting(Settings):
    format: Format | None = setting(
        None, "the file format; by default from the ending of --out, or savedmodel without one"
    )
    network: Literal["backbone", "classifier", "generator", "refiner"] | None = setting(
        None, "the network to write; by default the backbone only if the run has no other"
    )
    layer: str | None = setting(None, "the backbone's layer to output, as in embed")
    image_size: tuple[int, ...] | None = setting(
        None,
        "the backbone's only input size; by default the run's, or 224",
        at_least=8,
        at_most=4096,
    )


def export(
    run: PathLike,
    out: PathLike,
    *,
    checkpoint: int | PathLike | None = None,
    **settings: Unpack[ExportKeywords],
) -> Path:
    """Write one of the run's networks to `out`, and its description beside it. Returns `out`.

    `run` may be a name on Hugging Face. The file is opened again, and its outputs are compared
    with the run's.
    """
    options = Exporting.parse(settings)
    if not (kind := options.format or _BY_SUFFIX.get(Path(out).suffix.lower())):
        raise UserError(
            f"The name {out} tells no format. Give --format keras, savedmodel, onnx, timm or "
            "transformers."
        )
    guard = results_folder if kind in FOLDERS else results_file
    path = guard(out, "export", [run, checkpoint])
    require_possible(kind, path)
    if (path / "saved_model.pb").exists() and not FILES["export"](path):
        raise foreign_file_error(path, "export")
    results_file(description_of(path), "export", [run], is_description)
    if library := _LIBRARIES.get(kind):
        _require_own_files(path, run)
    backend = None if kind == "keras" or library else "tensorflow"
    compute = Compute.parse({"backend": backend, "devices": "cpu", "precision": "float32"})
    source = open_run_or_weights(run, compute, checkpoint, None, {}, as_size(options.image_size))
    network, subject = _subject(source, options)

    if kind != "onnx" and any(name.endswith(ONNX_VARIABLE) for name in source.variable_names):
        raise UserError(
            f"{run} holds an ONNX encoder, which only ONNX can run. Give --format onnx, or export "
            "a student from 'train distill'."
        )

    loaded = source.load()
    weights = loaded.weights
    if network == "generator":
        weights = Sampler(loaded.engine, loaded.networks).calibrated(weights)
    elif network == "backbone":
        require_backbone(loaded.networks)
    for name, variable in loaded.networks.variables.items():
        variable.assign(weights[name])
    if library:
        folder = ModelFolder.of(library, source, subject, weights)
        found = write_checked(folder, subject, kind, path) | folder.ends
    elif kind == "onnx":
        found = write_onnx(subject, path)
    else:
        found = write_checked(in_keras(network, subject), subject, kind, path)
    description = {
        "network": network,
        "format": kind,
        "method": source.record.method,
        "checkpoint_step": source.step,
        "total_steps": source.record.total_steps,
    }
    write_json(description_of(path), description | found | subject.notes)
    return path


def _require_own_files(folder: Path, run: PathLike) -> None:
    is_ours = is_description(notes := description_of(folder))
    is_ours = is_ours and json_in(notes).get("format") in _LIBRARIES
    for name in FILE_NAMES:
        results_file(folder / name, "export", [run, Path(run, name)], lambda _: is_ours)


def _subject(source: StoredRun, options: Exporting) -> tuple[str, subjects.Subject]:
    wants_backbone = options.layer or options.image_size
    refines = isinstance(source.trainer, RefinesPoses)
    usual = "generator" if source.is_generator else "refiner" if refines else "backbone"
    usual = "backbone" if wants_backbone else "classifier" if source.is_classifier else usual
    network, layer = options.network or usual, options.layer
    if library := _LIBRARIES.get(options.format):
        require_one_backbone(source, library, network, layer)
        layer = FEATURES  # and not a method's own embedding, which comes from a head
    if network == "backbone":
        size = as_size(options.image_size)
        return network, subjects.backbone(source, source.feature_layer(layer), size)
    if wants_backbone:
        raise UserError("--layer and --image-size are for --network backbone. Leave them out.")
    if network == "classifier":
        source.require_classifier()
        return network, subjects.classifier(source)
    if network == "refiner":
        if not refines:
            raise UserError(f"{source.name} refines no poses. Name a run of posefix.")
        return network, subjects.refiner(source)
    source.require_generator()
    return network, subjects.generator(source)
