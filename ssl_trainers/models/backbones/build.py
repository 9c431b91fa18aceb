"""Backbones: from images in [-1, 1], of any size, to the maps conv1, conv2, ... and `features`."""

import keras

from ssl_trainers.models.backbones.alexnet import alexnet_lrn_stages, alexnet_stages
from ssl_trainers.models.backbones.autoencoder import encoder_stages
from ssl_trainers.models.backbones.dinov2 import dinov2_outputs
from ssl_trainers.models.backbones.inception import inception_stages
from ssl_trainers.models.backbones.input_scaling import InputScaling
from ssl_trainers.models.backbones.mobilenet import mobilenet_stages
from ssl_trainers.models.backbones.resnet import resnet20_stages, resnet_stages
from ssl_trainers.models.backbones.small_inception import small_inception_stages
from ssl_trainers.models.backbones.transformer import transformer_stages
from ssl_trainers.models.catalog import DINOV2, FEATURES, OWN_LAYER, TRANSFORMERS, Architecture
from ssl_trainers.models.gan.networks import dcgan_stages, sngan_stages
from ssl_trainers.models.layers import SmallMapConv, conv_block, scaled
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted


def backbone(
    architecture: Architecture, channels: int, name: str = "backbone", own: object = None
) -> keras.Model:
    """A model with a dictionary of outputs. `own` is a user's network, if `model` names one."""
    model, width, halvings = architecture.model, architecture.width, architecture.halvings or 0
    images = keras.Input((None, None, channels))
    x = InputScaling(architecture.input_scaling)(images) if architecture.input_scaling else images
    channels = x.shape[-1]
    if model in DINOV2:
        return keras.Model(images, dinov2_outputs(x, architecture), name=name)
    if is_dotted(model):
        stages = [_own_stage(own, model, channels)]
    elif model == "convnet4":
        stages = _convnet4_stages(width)
    elif model == "alexnet":
        stages = alexnet_stages(channels, width)
    elif model == "alexnet-lrn":
        stages = alexnet_lrn_stages(channels, width)
    elif model == "encoder5":
        stages = encoder_stages(width)
    elif model == "dcgan":
        stages = dcgan_stages(halvings, width)
    elif model == "sngan":
        stages = sngan_stages(halvings, width)
    elif model in TRANSFORMERS:
        stages = transformer_stages(architecture)
    elif model == "mobilenet":
        stages = mobilenet_stages(width)
    elif model == "inception-v3":
        stages = inception_stages(channels, width)
    elif model == "inception-small":
        stages = small_inception_stages(width)
    elif model == "resnet20":
        stages = resnet20_stages(width)
    else:
        stages = resnet_stages(model, width, architecture.resnet_variant)
    outputs = {}
    for stage in stages:
        x = outputs[stage.name] = stage(x)
    outputs[FEATURES] = keras.layers.GlobalAveragePooling2D(dtype="float32")(x)
    return keras.Model(images, outputs, name=name)


def _own_stage(network: object, path: str, channels: int) -> keras.Layer:
    """A vector becomes a map of one cell."""
    images = keras.Input((None, None, channels))
    problem = f"--model {path} must give a Keras layer from images of any size to a map or a vector"
    if not isinstance(network, keras.Layer):
        raise UserError(f"{problem}, not a {type(network).__name__}.")
    try:
        output = network(images)
    except ValueError as error:
        raise UserError(f"{problem}. Keras says: {' '.join(str(error).split())}") from None
    if len(shape := list(getattr(output, "shape", []))) not in (2, 4):
        raise UserError(f"{problem}, not to {output}.")
    output = keras.layers.Reshape((1, 1, shape[-1]))(output) if len(shape) == 2 else output
    return keras.Model(images, output, name=OWN_LAYER)


def _convnet4_stages(width: float) -> list[keras.Layer]:
    return [
        conv_block(f"conv{number}", scaled(filters, width), 3, stride, conv=SmallMapConv)
        for number, (filters, stride) in enumerate([(32, 1), (64, 2), (128, 2), (256, 2)], 1)
    ]
