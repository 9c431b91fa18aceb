"""The settings of the public functions, as editors and type checkers see them.

The `Settings` classes hold the defaults and the limits. The types here are wider, as parsing
converts lists, single values and paths. A choice is a `str`, so that a variable can hold it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ssl_trainers.utils.files import PathLike

Ints = int | Sequence[int]
Floats = float | Sequence[float]
Names = str | Sequence[str]


class _Compute(TypedDict, total=False):
    backend: str | None
    devices: str | int | None
    precision: str | None
    cache_gb: float


class _Images(TypedDict, total=False):
    image_kind: str | None
    image_fit: str | None
    stretch: bool
    image_interpolation: str | None
    image_channels: Ints
    image_levels: Floats | None
    image_range: str | None
    image_key: str
    label_key: str
    image_stacks: str | None


class _Size(TypedDict, total=False):
    image_size: Ints | None


class _Study(_Images, _Size, total=False):
    task: str | None
    target: Names | None
    mode: str
    labels: int | None
    labels_per_class: int | None
    seed: int
    repeats: int
    folds: int
    group_by: str | None
    class_weights: bool
    learning_rates: Floats


class RuntimeKeywords(_Compute, total=False):
    towers: int | None
    threads: int | None
    deterministic: bool
    steps_per_call: int | None
    data_on_device: bool | None
    checkpoint_every: int | None
    keep_checkpoints: int | None
    summary_every: int | None
    log_every: int | None
    monitor_every: int | None
    monitor_images: int | None
    show_channels: Ints
    hooks: Any  # dotted paths, Hook classes or their instances
    evaluators: Names
    hook_every: int
    score_images: int
    log_to: Names
    debug_offline: bool


class _Method(RuntimeKeywords, _Images, _Size, total=False):
    val_data: Any
    labelled_data: Any
    image_root: PathLike | None
    config: PathLike | Sequence[PathLike] | None
    model: str
    width: float
    resnet_variant: str | None
    halvings: int | None
    vit_patch: int | None
    model_args: Mapping[str, Any] | None
    input_scaling: str | None
    preset: str | None
    batch_size: int
    accumulate: int
    steps: int | None
    epochs: float | None
    minutes: float | None
    seed: int
    optimizer: str
    learning_rate: float
    schedule: str
    warmup: float
    momentum: float
    beta2: float
    epsilon: float
    weight_decay: float
    decay_kind: str
    decay_filter: Names | None
    bias_gradient: float
    average_weights: bool
    batch_norm: str
    train_scopes: Names
    init: PathLike | None
    init_scopes: Names
    init_exclude: Names
    init_exclude_keywords: Names
    retrain: bool
    options: Mapping[str, Any] | None
    debug: bool
    debug_steps: int
    debug_examples: int | None


class TrainKeywords(_Method, total=False):
    val_image_root: PathLike | None


class SweepKeywords(_Method, _Study, total=False):
    test_data: Any
    trials: int | None
    finetune_steps: int | None


class TransferKeywords(_Study, _Compute, total=False):
    baseline: bool
    crop: float | None
    ten_crop: bool
    layers: Names
    pool: bool
    neighbours: int | None
    augment: bool
    load_layers: int | None
    train_layers: int | None
    steps: int | None
    epochs: float | None
    batch_size: int | None
    training: Names


class CompareKeywords(_Study, RuntimeKeywords, total=False):
    minutes: float
    model: str | None
    width: float
    preset: str | None
    finetune_steps: int | None


class EvaluateKeywords(_Images, _Compute, total=False):
    follow: bool
    every_checkpoint: bool
    outputs: bool
    evaluators: Names | None
    batch_size: int | None
    debug: bool


class PredictKeywords(_Images, _Compute, total=False):
    ten_crop: bool
    per_tile: bool
    all_classes: bool


class EmbedKeywords(_Images, _Size, _Compute, total=False):
    batch_size: int | None
    per_tile: bool
    flip_augment: bool
    crop_augment: str | None
    aggregator: str | None


class FeaturesKeywords(EmbedKeywords, total=False):
    layer: str | None


class InspectKeywords(_Images, _Size, _Compute, total=False):
    show_channels: Ints
    audit: bool
    encoders: Any


class SuggestKeywords(_Images, _Compute, total=False):
    count: int
    encoders: Any


class RankKeywords(TypedDict, total=False):
    metric: str | None
    excluder: str | None
    use_market_ap: bool
    nmi: bool


class RefineKeywords(_Compute, total=False):
    flip_test: bool
    suppress_above: float
    batch_size: int
    towers: int | None


class SampleKeywords(_Compute, total=False):
    count: int
    seed: int
    format: str


class ScoreKeywords(_Size, _Compute, total=False):
    extractor: PathLike
    stretch: bool
    count: int | None
    seed: int


class ExportKeywords(_Size, total=False):
    format: str | None
    network: str | None
    layer: str | None


class FitKeywords(_Compute, _Images, total=False):
    task: str | None
    target: Names | None
    labels: int | None
    minutes: float
    labels_per_class: int | None
    encoders: Any  # a name or a path, or a list of them
    group_by: str | None
    seed: int
