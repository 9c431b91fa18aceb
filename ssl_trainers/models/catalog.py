"""The registry of backbones says what each --model is, without building it or starting Keras."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

from ssl_trainers.models.backbones.alexnet import AlexNet
from ssl_trainers.models.backbones.autoencoder import Encoder5
from ssl_trainers.models.backbones.base import FEATURES as FEATURES
from ssl_trainers.models.backbones.base import Backbone, BackboneConfig
from ssl_trainers.models.backbones.convnet4 import ConvNet4
from ssl_trainers.models.backbones.convnext import ConvNeXt
from ssl_trainers.models.backbones.dctnet import DCTNet, FineDCTNet
from ssl_trainers.models.backbones.discriminators import DCGAN, SNGAN
from ssl_trainers.models.backbones.inception import InceptionV3
from ssl_trainers.models.backbones.mobilenet import MobileNet
from ssl_trainers.models.backbones.onnx_encoder import ONNX_MODEL, OnnxEncoder
from ssl_trainers.models.backbones.own_layer import OwnLayer
from ssl_trainers.models.backbones.resnet import ResNet, ResNet20
from ssl_trainers.models.backbones.small_inception import SmallInception
from ssl_trainers.models.backbones.transformer import VisionTransformer
from ssl_trainers.models.backbones.video import C3D, Motion4, VideoBackbone, VideoResNet
from ssl_trainers.models.backbones.vit.family import ViT
from ssl_trainers.utils.plug_ins import import_callable, is_dotted

FAMILIES: tuple[type[Backbone], ...] = (
    ConvNet4,
    DCTNet,
    FineDCTNet,
    AlexNet,
    ResNet,
    ResNet20,
    ConvNeXt,
    MobileNet,
    InceptionV3,
    SmallInception,
    Encoder5,
    DCGAN,
    SNGAN,
    VisionTransformer,
    ViT,
    Motion4,
    C3D,
    VideoResNet,
)
BACKBONES = {name: family for family in FAMILIES for name in family.names}

InputScaling = str
ResNetVariant = Literal["small", "torchvision", "slim", "posefix"]
if TYPE_CHECKING:  # a type checker cannot read the choices from the registry
    BackboneName = str
    TransformerName = str
    VideoBackboneName = str
else:
    _VIDEO = tuple(name for name, family in BACKBONES.items() if issubclass(family, VideoBackbone))
    VideoBackboneName = Literal[_VIDEO]
    BackboneName = Literal[tuple(name for name in BACKBONES if name not in _VIDEO)]
    TransformerName = Literal[tuple(name for name in BACKBONES if BACKBONES[name].can_skip_patches)]


class Architecture(BackboneConfig):
    """An architecture joins a backbone's settings with the family that `model` names."""

    @cached_property
    def family(self) -> Backbone:
        if self.model == ONNX_MODEL:  # Only a file can give it, so --help does not offer it.
            return OnnxEncoder(self)
        if not is_dotted(self.model):  # a user's method may have names of its own
            return BACKBONES.get(self.model, Backbone)(self)
        found = import_callable(self.model, "--model")
        is_family = isinstance(found, type) and issubclass(found, Backbone)
        return found(self) if is_family else OwnLayer(self)

    @property
    def layers(self) -> list[str]:
        return list(self.family.layers)

    @property
    def stride(self) -> int:
        return self.family.stride

    @property
    def least_side(self) -> int:
        return self.family.least_side
