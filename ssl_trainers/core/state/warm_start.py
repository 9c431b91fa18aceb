"""A warm start loads variables by name, from another run or from imported weights."""

from typing import Any

import numpy as np

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import flag
from ssl_trainers.core.method.base import BaseTrainer
from ssl_trainers.core.method.networks import Networks, require_matches, scopes_of
from ssl_trainers.core.method.parts import in_scopes
from ssl_trainers.core.state.checkpoints import Checkpoint
from ssl_trainers.core.state.init_sources import InitSource, open_init
from ssl_trainers.engines.base import Arrays
from ssl_trainers.models.scaling import treats_channels_alike
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError


def warm_start(weights: Arrays, trainer: BaseTrainer[Any]) -> Arrays:
    """Return `weights`, with those replaced that --init has and its filters let through."""
    config = trainer.config
    if not config.init:
        return weights | trainer.starting_weights(weights, {})
    source = open_init(config.init)
    require_matches(config.init_scopes, weights, "--init-scopes")
    require_matches(config.init_exclude, weights, "--init-exclude")
    wanted = [
        name
        for name in weights
        if (not config.init_scopes or in_scopes(name, config.init_scopes))
        and not in_scopes(name, config.init_exclude)
        and not any(keyword in name for keyword in config.init_exclude_keywords)
    ]
    stored_as = trainer.inherited_names(wanted, source.names)
    stored = source.read(stored_as.values())
    if source.is_imported:
        _require_its_architecture(source, trainer)
    loaded = {name: stored[entry] for name, entry in stored_as.items()}
    if not loaded:
        raise UserError(
            f"--init {config.init} has none of the wanted variables; it holds "
            f"{scopes_of(sorted(source.names))}. Check --model and the --init-* filters."
        )
    if source.channels != 3 and source.channels != trainer.data.channels:
        raise UserError(
            f"{source.origin} takes {source.channels}-channel images, but these have "
            f"{trainer.data.channels}. Choose as many with --image-channels."
        )
    if source.is_imported and source.channels == 3 and treats_channels_alike(config.input_scaling):
        if (channels := trainer.data.channels) not in (1, 3):
            log.warning(
                f"{source.origin} was trained on red, green and blue, so the {channels} channels "
                "are averaged into three: 1, 4, ... as red, 2, 5, ... as green, and 3, 6, ... as "
                "blue. Frozen features cannot tell them apart. To choose three, give "
                "--image-channels, such as 4 3 2 for Sentinel-2."
            )
        loaded = {
            name: _for_channels(values, weights[name].shape) for name, values in loaded.items()
        }
    loaded = trainer.starting_weights(weights, loaded)
    for name, value in loaded.items():
        if value.shape != weights[name].shape:
            raise UserError(
                f"{name} has shape {value.shape} in --init, but {weights[name].shape} here. Give "
                f"the same --model and --width, or --init-exclude {name.partition('/')[0]}."
            )
    log.info(f"Loaded {len(loaded)} variables from {source.origin}")
    if missing := [name for name in wanted if name not in loaded]:
        log.info(f"Not in --init, so starting at random: {scopes_of(missing)}")
    return weights | {
        name: value.astype(weights[name].dtype, "C") for name, value in loaded.items()
    }


def retrained_checkpoint(networks: Networks) -> Checkpoint:
    init = networks.trainer.config.init or ""
    if (checkpoint := open_init(init).checkpoint) is None:
        raise UserError(f"{init} holds weights alone. Leave out --retrain.")
    for name, values in checkpoint.read(networks.variables).items():
        if values.shape != tuple(networks.variables[name].shape):
            raise UserError(f"{name} has another shape in {init}. Leave out --retrain.")
    log.info(f"Retraining from all the state of {checkpoint.path}")
    return checkpoint


def _for_channels(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Widen an RGB kernel, so that red is the mean of channels 1, 4, ..., and so on."""
    if kernel.ndim != 4 or kernel.shape[2] != 3:
        return kernel
    belongs = np.arange(shape[2]) % 3 == np.arange(3)[:, None]
    belongs |= ~belongs.any(axis=1, keepdims=True)  # of two channels, blue is the mean
    return np.einsum("hwko,kc->hwco", kernel, belongs / belongs.sum(axis=1, keepdims=True))


def _require_its_architecture(source: InitSource, trainer: BaseTrainer[Any]) -> None:
    """Refuse another variant's weights, which would load and give wrong features."""
    ours = architecture(trainer.config)
    is_deliberate = ours.resnet_variant == "posefix"  # its authors start it from slim's weights
    for name in ("model",) if is_deliberate else ("model", "resnet_variant", "model_args"):
        if (theirs := source.settings[name]) != getattr(ours, name):
            raise UserError(
                f"--init {source.origin} is for {flag(name)} {theirs}, not {getattr(ours, name)}. "
                f"Leave {flag(name)} out, and use a method that can take {theirs}."
            )
