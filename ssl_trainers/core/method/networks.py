"""`Networks` builds a method's networks, and keeps their state in a flat dict outside Keras."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.method.base import BaseTrainer
from ssl_trainers.core.method.parts import Part, in_scopes
from ssl_trainers.core.method.variables import (
    initial_value,
    named_layers,
    own_weights,
    stable_names,
)
from ssl_trainers.engines.base import Arrays
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.errors import UserError, first_few


def slot_name(slot: str, name: str) -> str:
    return f"optimizer/{slot}/{name}"


def average_name(name: str) -> str:
    return f"average/{name}"


def teacher_name(name: str) -> str:
    return f"teacher/{name}"


class Networks:
    """Variables are named `network/layer/.../variable`."""

    def __init__(self, trainer: BaseTrainer[Any], precision: str = "float32") -> None:
        self.trainer = trainer
        with building(trainer.config.seed, precision):
            self.parts = {part.name: part for part in trainer.build_model()}
        self.variables: dict[str, Any] = {}
        self.part_of: dict[str, Part] = {}
        self._layer_of: dict[str, Any] = {}
        owners = {id(net): part for part in self.parts.values() for net in part.networks}
        networks = [network for part in self.parts.values() for network in part.networks]
        for name, network in stable_names(networks):
            self._add(name, network, owners[id(network)])
        self._freeze_outside(trainer.config.train_scopes)
        # Batch-norm statistics and the like change in a step without being trained.
        self.changing = [name for name in self.variables if self._layer_of[name].trainable]
        self.trained = [
            name
            for name in self.changing
            if self.variables[name].trainable and self._is_in(name, trainer.config.train_scopes)
        ]
        self._require_decay_matches(trainer.config.decay_filter or ())

    def trained_in(self, part: Part) -> list[str]:
        return [name for name in self.trained if self.part_of[name] is part]

    def companions(self, name: str) -> list[str]:
        """Return the names of a trained variable's optimizer slots, average and teacher."""
        part = self.part_of[name]
        names = [slot_name(slot, name) for slot in (part.optimizer.slots if part.optimizer else ())]
        if part.average:
            names.append(average_name(name))
        if part.teacher_momentum is not None:
            names.append(teacher_name(name))
        return names

    def state_names(self) -> list[str]:
        return [*self.variables, *(n for name in self.trained for n in self.companions(name))]

    def per_tower_names(self) -> list[str]:
        owned = [name for name, part in self.part_of.items() if part.per_tower]
        return owned + [n for name in owned if name in self.trained for n in self.companions(name)]

    def initial_weights(self, seed: int) -> Arrays:
        return {
            name: initial_value(name, variable, self._layer_of[name], seed)
            for name, variable in self.variables.items()
        }

    def fresh_state(self, weights: Arrays) -> Arrays:
        """Return `weights` with zeroed optimizer slots, and averages and teachers equal to them."""
        state = dict(weights)
        for name in self.trained:
            for companion in self.companions(name):
                follows = companion in (average_name(name), teacher_name(name))
                state[companion] = weights[name] if follows else np.zeros_like(weights[name])
        return state

    def evaluation_names(self) -> dict[str, str]:
        """Map each variable to the entry of the state that evaluation uses."""
        averaged = {name for name in self.trained if self.part_of[name].average}
        return {name: average_name(name) if name in averaged else name for name in self.variables}

    def bound_to(self, values: Mapping[str, Tensor]) -> Any:
        """Return a scope in which variables read `values`, and assignments are only recorded."""
        pairs = [(variable, values[name]) for name, variable in self.variables.items()]
        return keras.StatelessScope(pairs, initialize_variables=False)

    @contextmanager
    def bound_for_step(self, values: Mapping[str, Tensor]) -> Iterator[Any]:
        """Enter `bound_to`, and refuse assignments to other variables, which a step would lose."""
        with self.bound_to(values) as scope:
            yield scope
        if len(scope.state_mapping) > len(self.variables):
            raise UserError(
                "compute_losses changes state that no part holds, so every step would start from "
                "the same. In place of keras.random or a layer such as RandomZoom, draw from "
                "batch.random. Put any layer with statistics, such as batch norm, in a part."
            )

    def bound_to_teachers(self, state: Mapping[str, Tensor]) -> Any:
        return self.bound_for_step(
            {name: state.get(teacher_name(name), state[name]) for name in self.variables}
        )

    def _add(self, root: str, network: Any, part: Part) -> None:
        if not network.built:
            raise UserError(
                f"The network '{network.name}' is not built. Start it with keras.Input."
            )
        if len(network.variables) > len(network.weights):
            raise UserError(
                f"The network '{network.name}' keeps random state of its own, so runs could not be "
                "repeated. Draw from batch.random instead, as in batch.random.dropout(x, 0.5)."
            )
        if part.optimizer is None:
            network.trainable = False
        known = {id(variable) for variable in self.variables.values()}
        for path, layer in named_layers(network, root):
            if isinstance(layer, models.BatchNorm):
                layer.spans_towers = (
                    self.trainer.config.batch_norm == "global" and not part.per_tower
                )
            for variable in own_weights(layer):
                name = f"{path}/{variable.name}"
                if id(variable) in known:  # a layer that is used twice
                    continue
                if name in self.variables:
                    raise UserError(
                        f"Two variables are called {name}. Give networks distinct names."
                    )
                known.add(id(variable))
                self.variables[name] = variable
                self.part_of[name], self._layer_of[name] = part, layer

    def _freeze_outside(self, scopes: tuple[str, ...]) -> None:
        """A frozen batch norm also normalises by its stored statistics."""
        require_matches(scopes, self.variables, "--train-scopes")
        wanted = [name for name in self.variables if self._is_in(name, scopes)]
        for name, layer in self._layer_of.items():
            scope = name.rpartition("/")[0]
            if name not in wanted and not any(in_scopes(other, [scope]) for other in wanted):
                layer.trainable = False

    def _require_decay_matches(self, patterns: tuple[str, ...]) -> None:
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in self.variables):
                kinds = sorted({f"'*/{name.rpartition('/')[2]}'" for name in self.trained})
                raise UserError(
                    f"--decay-filter '{pattern}' matches no variable. Try {first_few(kinds, 8)}."
                )

    @staticmethod
    def _is_in(name: str, scopes: tuple[str, ...]) -> bool:
        return not scopes or in_scopes(name, scopes)


def require_matches(scopes: tuple[str, ...], names: Mapping[str, Any], setting: str) -> None:
    for scope in scopes:
        if not any(in_scopes(name, [scope]) for name in names):
            raise UserError(f"{setting} '{scope}' matches no variable. Try {scopes_of(names)}.")


def scopes_of(names: Iterable[str]) -> str:
    """Name the layers that hold these variables, for a message."""
    return first_few(list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names)), 12)


@contextmanager
def building(seed: int, precision: str) -> Iterator[None]:
    """Set Keras's global choices while networks are made, and leave the caller's as they were."""
    policy, random_state = keras.config.dtype_policy(), random.getstate()
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else "float32")
    random.seed(seed)  # the source of seeds for initializers that `initial_value` does not know
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
        random.setstate(random_state)
