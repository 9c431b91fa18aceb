"""Keras networks; they know nothing of training.

The builders are imported at first use, because importing them starts Keras.
"""

from typing import TYPE_CHECKING, Any

from ssl_trainers.utils.deferred import import_on_demand

if TYPE_CHECKING:
    from ssl_trainers.models.backbones.autoencoder import decoder as decoder
    from ssl_trainers.models.backbones.build import backbone as backbone
    from ssl_trainers.models.backbones.transformer import PixelDecoder as PixelDecoder
    from ssl_trainers.models.backbones.video import video_backbone as video_backbone
    from ssl_trainers.models.backbones.video import video_head as video_head
    from ssl_trainers.models.backbones.video import video_neck as video_neck
    from ssl_trainers.models.gan.inpainting import inpainter as inpainter
    from ssl_trainers.models.gan.inpainting import patch_discriminator as patch_discriminator
    from ssl_trainers.models.gan.networks import generator as generator
    from ssl_trainers.models.gan.networks import score_head as score_head
    from ssl_trainers.models.heads.artifacts import mask_head as mask_head
    from ssl_trainers.models.heads.artifacts import repair_block as repair_block
    from ssl_trainers.models.heads.artifacts import verdict_head as verdict_head
    from ssl_trainers.models.heads.auxiliary import image_decoder as image_decoder
    from ssl_trainers.models.heads.auxiliary import map_decoder as map_decoder
    from ssl_trainers.models.heads.auxiliary import map_head as map_head
    from ssl_trainers.models.heads.embedding import Fusion as Fusion
    from ssl_trainers.models.heads.embedding import branch_head as branch_head
    from ssl_trainers.models.heads.embedding import embedding_head as embedding_head
    from ssl_trainers.models.heads.pose import pose_head as pose_head
    from ssl_trainers.models.heads.prototypes import Prototypes as Prototypes
    from ssl_trainers.models.heads.standard import classifier_head as classifier_head
    from ssl_trainers.models.heads.standard import probe_head as probe_head
    from ssl_trainers.models.heads.standard import probe_pooling as probe_pooling
    from ssl_trainers.models.heads.standard import projector as projector
    from ssl_trainers.models.heads.variational import AttributeClassifier as AttributeClassifier
    from ssl_trainers.models.heads.variational import feature_decoder as feature_decoder
    from ssl_trainers.models.heads.variational import feature_encoder as feature_encoder
    from ssl_trainers.models.layers import BatchNorm as BatchNorm

_MODULES = {
    "AttributeClassifier": "heads.variational",
    "BatchNorm": "layers",
    "Fusion": "heads.embedding",
    "PixelDecoder": "backbones.transformer",
    "Prototypes": "heads.prototypes",
    "backbone": "backbones.build",
    "branch_head": "heads.embedding",
    "classifier_head": "heads.standard",
    "decoder": "backbones.autoencoder",
    "embedding_head": "heads.embedding",
    "feature_decoder": "heads.variational",
    "feature_encoder": "heads.variational",
    "generator": "gan.networks",
    "image_decoder": "heads.auxiliary",
    "inpainter": "gan.inpainting",
    "map_decoder": "heads.auxiliary",
    "map_head": "heads.auxiliary",
    "mask_head": "heads.artifacts",
    "patch_discriminator": "gan.inpainting",
    "pose_head": "heads.pose",
    "probe_head": "heads.standard",
    "probe_pooling": "heads.standard",
    "projector": "heads.standard",
    "repair_block": "heads.artifacts",
    "score_head": "gan.networks",
    "verdict_head": "heads.artifacts",
    "video_backbone": "backbones.video",
    "video_head": "backbones.video",
    "video_neck": "backbones.video",
}


def __getattr__(name: str) -> Any:
    return import_on_demand(__name__, _MODULES, name)
