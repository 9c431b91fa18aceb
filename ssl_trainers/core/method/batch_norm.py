"""This module measures batch-norm statistics afresh for given weights."""

from collections.abc import Callable, Iterable

import numpy as np

from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.variables import named_layers
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.utils.deferred import keras


class BatchNormCalibration:
    """This measures the statistics of the networks that `forward` calls with `training=True`.

    Frozen batch norms keep theirs, unless `frozen_too` is set.
    """

    def __init__(
        self,
        engine: Engine,
        networks: Networks,
        forward: Callable[[Tensors], object],
        frozen_too: bool = False,
    ) -> None:
        self._engine = engine
        norms = [
            layer
            for part in networks.parts.values()
            for network in part.networks
            for _, layer in named_layers(network, "")
            if isinstance(layer, keras.layers.BatchNormalization)
            and (frozen_too or layer.trainable)
        ]
        momenta = {id(v): n.momentum for n in norms for v in (n.moving_mean, n.moving_variance)}
        self._momenta = {
            name: momenta[id(variable)]
            for name, variable in networks.variables.items()
            if id(variable) in momenta
        }

        def moved(weights: Tensors, inputs: Tensors) -> Tensors:
            frozen = [norm for norm in norms if not norm.trainable]
            try:
                for norm in frozen:  # it would not look at the batch
                    norm.trainable = True
                with networks.bound_to(weights) as scope:
                    forward(inputs)
            finally:
                for norm in frozen:
                    norm.trainable = False
            values = {n: scope.get_current_value(networks.variables[n]) for n in self._momenta}
            return {name: value for name, value in values.items() if value is not weights[name]}

        self._moved = engine.inference(moved)

    def __call__(self, weights: Arrays, batches: Iterable[Arrays]) -> Arrays:
        """Return `weights` with each statistic replaced by its mean over `batches`."""
        if not self._momenta:
            return weights
        # From zero, a moving statistic becomes (1 − momentum) times the batch's.
        moved = self._moved(weights | {n: np.zeros_like(weights[n]) for n in self._momenta})
        with self._engine.explaining_failures():
            found = [moved(batch) for batch in batches]
        return weights | {
            name: np.mean([one[name] for one in found], axis=0) / np.float32(1 - momentum)
            for name, momentum in self._momenta.items()
            if name in found[0]
        }
