"""`inspect` says what a data set holds, before any training."""

from typing import Any, Unpack

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.keywords import InspectKeywords
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.datasets.decode.pictures import large_pictures_allowed
from ssl_trainers.datasets.video.sources import is_video_source
from ssl_trainers.report.data_summary import data_montage, summarise_images, summarise_videos
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, write_json, write_png


class Inspection(ImageSettings):
    image_size: tuple[int, ...] | None = setting(
        None, "a side, or a height and a width; by default as in train", at_least=8, at_most=4096
    )
    show_channels: tuple[int, ...] = setting((), "up to three channels for the montage", at_least=1)


def inspect(
    data: Data,
    out: PathLike | None = None,
    *,
    image_root: PathLike | None = None,
    videos: bool = False,
    **settings: Unpack[InspectKeywords],
) -> dict[str, Any]:
    """Count the images or videos, classes, sizes, channels and unreadable files of `data`.

    With `out`, also write results.json and montage.png there. `videos` takes `data` as videos
    where it could also be images, as with folders of frames.
    """
    options = Inspection.parse(settings)
    keys = Config(image_key=options.image_key, label_key=options.label_key)
    source = str(own_data(as_source(data, settings), keys))
    folder = None if out is None else results_folder(out, "inspect", [source, image_root])
    size = as_size(options.image_size)
    with large_pictures_allowed():
        if videos or is_video_source(source):
            options.refuse_for("Videos")
            if options.stretch:
                raise UserError("--stretch is for images. Leave it out.")
            examples, results = summarise_videos(source, size, image_root)
        else:
            examples, results = summarise_images(
                source, size, options.reading, image_root, options.show_channels
            )
        if folder:
            write_json(folder / "results.json", results)
        if folder and len(examples):
            write_png(folder / "montage.png", data_montage(examples))
    return results
