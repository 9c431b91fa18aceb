"""Keras networks; they know nothing of training.

The builders are imported at first use, because importing them starts Keras.
"""

from typing import TYPE_CHECKING, Any

from ssl_trainers.deferred import import_on_demand

if TYPE_CHECKING:
    from ssl_trainers.models.artifacts import mask_head as mask_head
    from ssl_trainers.models.artifacts import repair_block as repair_block
    from ssl_trainers.models.artifacts import verdict_head as verdict_head
    from ssl_trainers.models.autoencoder import decoder as decoder
    from ssl_trainers.models.auxiliary import image_decoder as image_decoder
    from ssl_trainers.models.auxiliary import map_decoder as map_decoder
    from ssl_trainers.models.auxiliary import map_head as map_head
    from ssl_trainers.models.backbones import backbone as backbone
    from ssl_trainers.models.embedding import Fusion as Fusion
    from ssl_trainers.models.embedding import branch_head as branch_head
    from ssl_trainers.models.embedding import embedding_head as embedding_head
    from ssl_trainers.models.gan import generator as generator
    from ssl_trainers.models.gan import score_head as score_head
    from ssl_trainers.models.heads import classifier_head as classifier_head
    from ssl_trainers.models.heads import probe_head as probe_head
    from ssl_trainers.models.heads import probe_pooling as probe_pooling
    from ssl_trainers.models.heads import projector as projector
    from ssl_trainers.models.inpainting import inpainter as inpainter
    from ssl_trainers.models.inpainting import patch_discriminator as patch_discriminator
    from ssl_trainers.models.layers import BatchNorm as BatchNorm
    from ssl_trainers.models.pose import pose_head as pose_head
    from ssl_trainers.models.prototypes import Prototypes as Prototypes
    from ssl_trainers.models.transformer import PixelDecoder as PixelDecoder
    from ssl_trainers.models.variational import AttributeClassifier as AttributeClassifier
    from ssl_trainers.models.variational import feature_decoder as feature_decoder
    from ssl_trainers.models.variational import feature_encoder as feature_encoder
    from ssl_trainers.models.video import video_backbone as video_backbone
    from ssl_trainers.models.video import video_head as video_head
    from ssl_trainers.models.video import video_neck as video_neck

_MODULES = {
    "AttributeClassifier": "variational",
    "BatchNorm": "layers",
    "Fusion": "embedding",
    "PixelDecoder": "transformer",
    "Prototypes": "prototypes",
    "backbone": "backbones",
    "branch_head": "embedding",
    "classifier_head": "heads",
    "decoder": "autoencoder",
    "embedding_head": "embedding",
    "feature_decoder": "variational",
    "feature_encoder": "variational",
    "generator": "gan",
    "image_decoder": "auxiliary",
    "inpainter": "inpainting",
    "map_decoder": "auxiliary",
    "map_head": "auxiliary",
    "mask_head": "artifacts",
    "patch_discriminator": "inpainting",
    "pose_head": "pose",
    "probe_head": "heads",
    "probe_pooling": "heads",
    "projector": "heads",
    "repair_block": "artifacts",
    "score_head": "gan",
    "verdict_head": "artifacts",
    "video_backbone": "video",
    "video_head": "video",
    "video_neck": "video",
}


def __getattr__(name: str) -> Any:
    return import_on_demand(__name__, _MODULES, name)
