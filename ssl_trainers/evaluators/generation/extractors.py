"""An extractor is a trained network on whose features samples are scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from ssl_trainers.core.method.encoder import Encoder, Network
from ssl_trainers.core.state.hub import hub_file
from ssl_trainers.datasets.decode.options import PICTURES, ReadOptions
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.sources.arrays import LUMA
from ssl_trainers.engines.base import Arrays, Tensors
from ssl_trainers.models.extractors.inception import CLASSIC_OUTPUTS, inception, inception_layers
from ssl_trainers.models.extractors.resnet import resnet18, resnet18_layers
from ssl_trainers.preprocess.channels import with_channel_count
from ssl_trainers.preprocess.resample import bicubic_matrix, resize_matrix, separable
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

INCEPTION_SIDE = 299
_INCEPTION_CONVOLUTIONS = 94
ON_THE_HUB = {  # repository, side, how its variables are read, network
    "inception": ("timm/inception_v3.tv_in1k", INCEPTION_SIDE, inception_layers, inception),
    "light-inception": ("timm/inception_v3.tv_in1k", 107, inception_layers, inception),
    "light": ("timm/resnet18.a1_in1k", 64, resnet18_layers, resnet18),
}
_PICKLES = (".pth", ".pt", ".pkl", ".bin", ".ckpt")


@dataclass(frozen=True)
class Extractor:
    """An extractor is a trained network that takes images of one size, as FID and KID need."""

    name: str
    size: Size
    channels: int
    weights: Arrays
    network: Network
    reading: ReadOptions = PICTURES  # of the images that it was trained on
    origin: str | None = None  # the run or the weights on Hugging Face
    is_cubic: bool = False  # how it expects images to be resized

    @cached_property
    def encoder(self) -> Encoder:
        def network(weights: Tensors, images: Tensor) -> Mapping[str, Tensor]:
            matrix = bicubic_matrix if self.is_cubic else resize_matrix
            images = separable(images, *map(matrix, images.shape[1:3], self.size))
            if (images.shape[-1], self.channels) == (3, 1):
                images = ops.matmul(images, LUMA[:, None])
            images = with_channel_count(images, self.channels)
            return self.network(weights, images)

        # These networks halve their input early, so they take larger batches than ours.
        return Encoder(network, self.weights, self.size[0] * self.size[1] // 4)

    def provenance(self) -> dict[str, str]:
        kind = "bicubic" if self.is_cubic else "bilinear"
        return {
            "extractor": self.name,
            "extractor_checksum": self.encoder.checksum,
            "resize": "{} with antialiasing, to {}x{}".format(kind, *self.size),
        }

    def require_channels(self, channels: int) -> None:
        if channels != self.channels and {channels, self.channels} != {1, 3}:
            raise UserError(
                f"{self.name} takes {self.channels} channels, and these images have {channels}. "
                "Give --extractor a run of your own on such images."
            )


def names_extractor(choice: object) -> bool:
    return choice in ON_THE_HUB and not Path(str(choice)).exists()


def named_extractor(name: str) -> Extractor:
    repository, side, read, network = ON_THE_HUB[name]
    weights = read(load_file(_download(repository, name)))
    return Extractor(
        repository, (side, side), 3, weights, partial(_named, network), origin=repository
    )


def _download(repository: str, choice: str) -> Path:
    others = ("" if choice == "light" else "light, ") + "a file of Inception weights, or a run"
    remedy = f"Check the network, or give score another --extractor: {others} of your own."
    return hub_file(repository, "model.safetensors", remedy)


def inception_from_file(path: Path) -> Extractor:
    if path.suffix.lower() in _PICKLES:
        raise UserError(
            f"{path} is a pickle, which can run code, so it is not opened. If you trust it, "
            "convert it with PyTorch: safetensors.torch.save_file(torch.load(FILE), NEW_FILE)"
        )
    try:
        weights = inception_layers(load_file(path))
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        weights = {}
    if sum(values.ndim == 4 for values in weights.values()) != _INCEPTION_CONVOLUTIONS:
        raise UserError(
            f"{path} is not a safetensors file of Inception-v3 under torchvision's names. "
            "Give --extractor such a file, or a run's folder."
        )
    kind = "classic Inception" if len(weights["fc/bias"]) == CLASSIC_OUTPUTS else "Inception-v3"
    size = INCEPTION_SIDE, INCEPTION_SIDE
    return Extractor(f"{kind} from {path.name}", size, 3, weights, partial(_named, inception))


def _named(network: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor) -> Tensors:
    return dict(zip(("features", "logits"), network(*inputs), strict=True))
