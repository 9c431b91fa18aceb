"""`inspect` says what a data set holds and what is wrong with it, before any training."""

from typing import Any, Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import InspectKeywords
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.config.settings import divide, setting
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.datasets.decode.pictures import large_pictures_allowed
from ssl_trainers.datasets.video.sources import is_video_source
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.curation.audit import audit_sources
from ssl_trainers.report.audit_files import AuditFiles
from ssl_trainers.report.data_summary import data_montage, summarise_images, summarise_videos
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute, write_json, write_png


class Inspection(ImageSettings):
    image_size: tuple[int, ...] | None = setting(
        None, "a side, or a height and a width; by default as in train", at_least=8, at_most=4096
    )
    show_channels: tuple[int, ...] = setting((), "up to three channels for the montage", at_least=1)
    audit: bool = setting(
        False, "find copies, leaks, outliers, blank and blurred images, and doubtful labels"
    )
    encoders: tuple[str, ...] = setting(
        (), "runs or weights for --audit; by default DINOv2-small and ResNet-18"
    )


def inspect(
    data: Data,
    out: PathLike | None = None,
    *,
    val_data: Data = None,
    image_root: PathLike | None = None,
    videos: bool = False,
    **settings: Unpack[InspectKeywords],
) -> dict[str, Any]:
    """Count the images or videos, classes, sizes, channels and unreadable files of `data`.

    With `out`, also write results.json and montage.png there. `videos` takes `data` as videos
    where it could also be images, as with folders of frames.

    `audit` counts the set's faults under `audit`, among them its copies of `val_data`. `out` then
    gets findings.csv, audit.html and cleaned.csv too.
    """
    own, where = divide(settings, Inspection, Compute)
    options, compute = Inspection.parse(own), Compute.parse(where)
    if not options.audit and (val_data is not None or options.encoders):
        raise UserError("--val-data and --encoders are for --audit. Add it, or leave them out.")
    if options.audit:
        prepare(choose_backend(compute.backend))  # A user's data set may import Keras.
    keys = Config(image_key=options.image_key, label_key=options.label_key)
    source = str(own_data(as_source(data, settings), keys))
    validation = None if val_data is None else str(own_data(as_source(val_data, settings), keys))
    inputs: list[object] = [source, validation, image_root]
    folder = None if out is None else results_folder(out, "inspect", inputs)
    files = AuditFiles.claim(folder, source, inputs) if folder and options.audit else None
    size = as_size(options.image_size)
    with large_pictures_allowed():
        if videos or is_video_source(source):
            options.refuse_for("Videos")
            if options.stretch or options.audit:
                flag = "--audit" if options.audit else "--stretch"
                raise UserError(f"{flag} is for images. Leave it out.")
            examples, results = summarise_videos(source, size, image_root)
        else:
            examples, results = summarise_images(
                source, size, options.reading, image_root, options.show_channels
            )
        if folder:
            write_json(folder / "results.json", results)
        if folder and len(examples):
            write_png(folder / "montage.png", data_montage(examples))
        if options.audit:
            sets = source, validation, absolute(image_root)
            found = audit_sources(*sets, options, options.encoders, compute)
            results["audit"] = found.summary
            if folder and files:
                files.write(found)
                write_json(folder / "results.json", results)
    return results
