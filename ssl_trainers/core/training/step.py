"""A training step is a pure function of the state and the inputs. Engines compile it whole."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ssl_trainers.core.method.batch import ANNOTATIONS, Batch, Outcome, to_unit_range, with_prefix
from ssl_trainers.core.method.networks import Networks, average_name, slot_name, teacher_name
from ssl_trainers.core.method.parts import Part, Phase, WeightDecay
from ssl_trainers.core.optimization.optimizers import LARC, Optimizer
from ssl_trainers.engines.base import Tensors, TrainingTower
from ssl_trainers.preprocess.random import Random
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.tower import current_tower

HISTOGRAM_SAMPLES = 2048
_RECORDS = "records/"
_AVERAGE_DECAY = 0.9999


class TrainingStep:
    """The step takes these inputs on each tower, with A passes of b examples per batch:

    `images` [batches, A, b, H, W, C], or `rows` [batches, A, b] of the resident `pixels`;
    `labels` and `annotations/...` [batches, A, b, ...];
    `keys` [phases, A, b]; `step`, `progress` []; `multipliers` [parts].

    Every step also yields what summaries show, so that logging cannot change the graph.
    """

    def __init__(self, networks: Networks, white: float) -> None:
        self.networks = networks
        self.parts = [part for part in networks.parts.values() if networks.trained_in(part)]
        if not self.parts:
            raise UserError("Nothing is left to train. Widen --train-scopes.")
        self.phases = list(networks.trainer.phases(list(networks.parts.values())))
        self.batch_of_phase = np.cumsum([0, *(phase.new_batch for phase in self.phases[1:])])
        self._white = white
        # Known once the step has been traced:
        self.scalar_tags: list[str] = []
        self.record_shapes: dict[str, tuple[int, ...]] = {}  # their values follow the scalars
        self.grids: dict[str, tuple[int, int]] = {}

    def __call__(
        self, state: Tensors, inputs: Tensors, tower: TrainingTower
    ) -> tuple[Tensors, Tensor, Tensors]:
        state = dict(state)
        scalars: Tensors = {}
        details: Tensors = {}
        with tower.entered():
            for index, phase in enumerate(self.phases):
                gradients, statistics, figures, shown = self._accumulate(
                    state, inputs, index, tower
                )
                state |= self._shared_mean(statistics, tower)
                gradients = self._shared_mean(gradients, tower)
                for part in self._parts_of(phase):
                    state |= self._updated(part, state, gradients, inputs, index)
                    state |= self._teachers(part, state, inputs["progress"])
                state |= self._averages(state, inputs["step"] * len(self.phases) + index + 1)
                scalars |= figures
                details |= shown | {f"gradients/{n}": _sample(g) for n, g in gradients.items()}
        return state, self._as_row(scalars, tower), details

    def _as_row(self, scalars: Tensors, tower: TrainingTower) -> Tensor:
        records = with_prefix(_RECORDS, scalars)
        self.scalar_tags = sorted(tag for tag in scalars if not tag.startswith(_RECORDS))
        self.record_shapes = {
            name: (values.shape[0] * values.shape[1], *values.shape[2:])
            for name, values in records.items()
        }
        means = tower.mean(ops.stack([scalars[tag] for tag in self.scalar_tags]))
        return ops.concatenate([means, *(ops.reshape(v, (-1,)) for v in records.values())])

    def _parts_of(self, phase: Phase) -> list[Part]:
        return [part for part in self.parts if part.name in phase.parts]

    def _accumulate(self, state: Tensors, inputs: Tensors, index: int, tower: TrainingTower) -> Any:
        """Return mean gradients and scalars over the passes, and the first pass's pictures."""
        passes = inputs["keys"].shape[1]

        def one_pass(state: Tensors, number: Tensor) -> Any:
            # Records go in the pass's own row, scaled so that the mean over passes restores them.
            place = passes * ops.one_hot(number, passes)
            return self._differentiate(
                state, self._batch(state, inputs, index, number), place, tower
            )

        first = one_pass(state, 0)
        if passes == 1:
            return first
        if self.networks.trainer.weighs_groups:
            return self._weighed(first, lambda new, number: one_pass(state | new, number), tower)

        def add_pass(done: Tensor, sums: tuple[Tensors, ...]) -> tuple[Tensors, ...]:
            gradients, statistics, scalars, _ = one_pass(state | sums[1], done + 1)
            return _added(sums[0], gradients), sums[1] | statistics, _added(sums[2], scalars)

        gradients, statistics, scalars = tower.repeat(passes - 1, add_pass, first[:3])
        gradients, scalars = ({k: v / passes for k, v in s.items()} for s in (gradients, scalars))
        return gradients, statistics, scalars, first[3]

    def _weighed(self, first: Any, one_pass: Callable[..., Any], tower: TrainingTower) -> Any:
        """Return Σ wᵢ·gᵢ / Σ |wᵢ| of the later passes; --batch-norm tower gives w per tower."""
        trainer, passes = self.networks.trainer, self.networks.trainer.config.passes
        spans_towers = trainer.config.batch_norm == "global"
        pooled = partial(self._shared_mean, tower=tower) if spans_towers else dict
        held_out = pooled(first[0])

        def add_pass(done: Tensor, sums: tuple[Any, ...]) -> tuple[Any, ...]:
            gradients, statistics, scalars, _ = one_pass(sums[1], done + 1)
            w = trainer.group_weight(held_out, gradients := pooled(gradients))
            total = {name: sums[0][name] + w * gradients[name] for name in gradients}
            weights = sums[3] + w * ops.one_hot(done, passes - 1)
            return total, sums[1] | statistics, _added(sums[2], scalars), weights

        nothing = {name: ops.zeros_like(gradient) for name, gradient in held_out.items()}
        start = nothing, first[1], first[2], ops.zeros((passes - 1,))
        total, statistics, scalars, w = tower.repeat(passes - 1, add_pass, start)
        scale = 1 / ops.maximum(ops.sum(ops.abs(w)), 1e-20)
        gradients = {name: scale * values for name, values in total.items()}
        means = {tag: value / passes for tag, value in scalars.items()}
        return gradients, statistics, means, first[3] | {"w": w}

    def _batch(self, state: Tensors, inputs: Tensors, index: int, pass_: Tensor) -> Batch:
        draw = int(self.batch_of_phase[index])
        if "rows" in inputs:
            pixels = ops.take(inputs["pixels"], inputs["rows"][draw][pass_], axis=0)
        else:  # with a precomputation, there are none
            pixels = inputs["images"][draw][pass_] if "images" in inputs else None
        return Batch(
            None if pixels is None else to_unit_range(pixels, self._white),
            inputs["labels"][draw][pass_],
            Random(inputs["keys"][index][pass_]),
            inputs["step"],
            self.phases[index].name,
            inputs["progress"],
            partial(self.networks.bound_to_teachers, state),
            {
                name: values[draw][pass_]
                for name, values in with_prefix(ANNOTATIONS, inputs).items()
            },
        )

    def _differentiate(
        self, state: Tensors, batch: Batch, place: Tensor, tower: TrainingTower
    ) -> Any:
        networks = self.networks
        parts = self._parts_of(next(phase for phase in self.phases if phase.name == batch.phase))
        owned = {part.name: networks.trained_in(part) for part in parts}

        def losses_of(weights: Tensors) -> tuple[Tensors, tuple[Tensors, ...]]:
            with networks.bound_for_step(state | weights) as scope:
                outcome = networks.trainer.compute_losses(batch)
            statistics = {
                name: value
                for name in networks.changing
                if (value := scope.get_current_value(networks.variables[name])) is not state[name]
                and name not in networks.trained
            }
            losses, scalars = _with_penalties(outcome, parts, owned, weights)
            for name, values in outcome.records.items():
                scalars[_RECORDS + name] = ops.reshape(place, (-1,) + (1,) * values.ndim) * values
            return losses, (statistics, scalars, self._details(outcome))

        weights = {name: state[name] for names in owned.values() for name in names}
        gradients, extras = tower.gradients(losses_of, weights, owned)
        for name in gradients:
            if (multiplier := networks.part_of[name].gradient_multiplier(name)) != 1:
                gradients[name] *= multiplier
        return gradients, *extras

    def _details(self, outcome: Outcome) -> Tensors:
        details = {f"activations/{name}": _sample(v) for name, v in outcome.activations.items()}
        details |= {tag: _sample(values) for tag, values in outcome.histograms.items()}
        for tag, (images, rows, columns) in outcome.images.items():
            self.grids[tag] = rows, columns
            details[tag] = ops.cast(images[: rows * columns], "float32")
        return details

    def _shared_mean(self, values: Tensors, tower: TrainingTower) -> Tensors:
        """Average what belongs to shared parts, in one exchange."""
        shared = sorted(name for name in values if not self.networks.part_of[name].per_tower)
        if tower.count == 1 or not shared:
            return values
        joined = tower.mean(ops.concatenate([ops.reshape(values[name], (-1,)) for name in shared]))
        means, start = dict(values), 0
        for name in shared:
            shape = tuple(values[name].shape)
            means[name] = ops.reshape(joined[start : (start := start + math.prod(shape))], shape)
        return means

    def _updated(
        self, part: Part, state: Tensors, gradients: Tensors, inputs: Tensors, index: int
    ) -> Tensors:
        assert part.optimizer
        multiplier = inputs["multipliers"][self.parts.index(part)]
        turns = [part.name in phase.parts for phase in self.phases]
        count = inputs["step"] * sum(turns) + sum(turns[: index + 1])
        move = partial(_moved, part.optimizer, part.decay)
        updated: Tensors = {}
        for name in self.networks.trained_in(part):
            entries = [name, *(slot_name(slot, name) for slot in part.optimizer.slots)]
            tensors = gradients[name], multiplier, count, *(state[entry] for entry in entries)
            values = current_tower().fused(move, *tensors, decays=part.decay.covers(name))
            updated |= dict(zip(entries, values, strict=True))
        return updated

    def _teachers(self, part: Part, state: Tensors, progress: Tensor) -> Tensors:
        if part.teacher_momentum is None:
            return {}
        pull = (1 - part.teacher_momentum) * (1 + ops.cos(math.pi * progress)) / 2  # 1 − τ
        students = {teacher_name(name): state[name] for name in self.networks.trained_in(part)}
        return {
            name: state[name] + pull * (value - state[name]) for name, value in students.items()
        }

    def _averages(self, state: Tensors, updates: Tensor) -> Tensors:
        decay = ops.minimum(_AVERAGE_DECAY, (1 + updates) / (10 + updates))
        return {
            average_name(name): decay * state[average_name(name)] + (1 - decay) * state[name]
            for name in self.networks.trained
            if self.networks.part_of[name].average
        }


def _moved(
    optimizer: Optimizer,
    decay: WeightDecay,
    gradient: Tensor,
    multiplier: Tensor,
    count: Tensor,
    weight: Tensor,
    *slots: Tensor,
    decays: bool,
) -> list[Tensor]:
    """Return a weight and its slots after one update."""
    rate = optimizer.learning_rate * multiplier
    if decays and decay.kind == "gradient":
        gradient = gradient + decay.strength * weight
    if decays and decay.kind == "decoupled":
        weight = weight * (1 - decay.strength * multiplier)
    if isinstance(optimizer, LARC):
        gradient = optimizer.trusted(gradient, weight, rate)
    change, values = optimizer.update(gradient, list(slots), rate, count)
    return [weight - change, *values]


def _with_penalties(
    outcome: Outcome, parts: list[Part], owned: dict[str, list[str]], weights: Tensors
) -> tuple[Tensors, Tensors]:
    """Return each part's loss with its L2 term, and the scalars to log."""
    losses, scalars = {}, dict(outcome.scalars)
    for part in parts:
        if part.name not in outcome.losses:
            raise UserError(f"compute_losses returned no loss for the part '{part.name}'.")
        loss = ops.cast(outcome.losses[part.name], "float32")
        decayed = [weights[name] for name in owned[part.name] if part.decay.covers(name)]
        if part.decay.kind == "loss" and decayed:
            penalty = part.decay.strength / 2 * sum(ops.sum(ops.square(w)) for w in decayed)
            scalars[f"losses/{part.name}_wd"] = penalty
            loss += penalty
        losses[part.name] = scalars[total_tag(part)] = loss
    return losses, {tag: ops.cast(value, "float32") for tag, value in scalars.items()}


def total_tag(part: Part) -> str:
    return f"total/{part.name}"


def _added(first: Tensors, second: Tensors) -> Tensors:
    return {name: first[name] + second[name] for name in first}


def _sample(values: Tensor) -> Tensor:
    """Return enough of the values for a histogram."""
    size = math.prod(values.shape)
    flat = ops.reshape(values, (size,))
    if size > HISTOGRAM_SAMPLES:
        positions = np.sort(np.random.default_rng(0).integers(size, size=HISTOGRAM_SAMPLES))
        flat = ops.take(flat, positions.astype(np.int32))
    return ops.cast(flat, "float32")
