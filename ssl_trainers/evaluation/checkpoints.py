"""`evaluate` scores the checkpoints of a run here, and keeps their outputs."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.core.logs.board import Board
from ssl_trainers.core.state.checkpoints import Checkpoint
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluation.former_keys import FormerRepr, former_key
from ssl_trainers.evaluation.model_outputs import (
    INCOMPLETE,
    Callback,
    call_back,
    marked_until_done,
    write_outputs,
)
from ssl_trainers.evaluators.base import Request, named_evaluators
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, json_in, write_json, write_png, write_text
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.plug_ins import import_callable


class Evaluation(Settings):
    ten_crop: bool = setting(False, "for classifiers: average ten crops")
    follow: bool = setting(
        False, "wait for new checkpoints, and take the newest, until the run ends"
    )
    every_checkpoint: bool = setting(False, "evaluate every checkpoint, not only the newest")
    outputs: bool = setting(False, "keep what the method puts out for each example")
    evaluators: tuple[str, ...] | None = setting(None, "dotted paths of further Evaluator classes")
    batch_size: int | None = setting(None, "images at once; by default by their size", at_least=1)
    debug: bool = setting(False, "a trial, on as few examples as 'train --debug' takes")


class CheckpointEvaluation:
    """Calling this scores a checkpoint. In a series, or with outputs, each step has a folder."""

    def __init__(
        self,
        source: StoredRun,
        data: Data,
        image_root: PathLike | None,
        options: Evaluation,
        callbacks: Sequence[str | Callback],
        out: Path,
        is_series: bool,
    ) -> None:
        self._source, self._image_root, self._options = source, image_root, options
        self._out, self._is_series = out, is_series
        named = [callbacks] if isinstance(callbacks, str) or callable(callbacks) else callbacks
        found = (
            import_callable(one, "--callbacks") if isinstance(one, str) else one for one in named
        )
        self._callbacks = {getattr(one, "__name__", type(one).__name__): one for one in found}
        self._evaluators = source.trainer.evaluators() + named_evaluators(options.evaluators or ())
        self._keeps_outputs = options.outputs or bool(self._callbacks)
        if options.ten_crop:
            source.require_ten_crop()
        if self._keeps_outputs and source.is_generator:
            raise UserError("A generator has no outputs for given examples. Use 'sample'.")
        opened = source.open_data(as_source(data, vars(source.config)), image_root)
        self._images = source.data_spec.evaluation_examples(opened, source.record.data)
        self._most = source.config.replace(debug=options.debug).most_examples
        if self._most and self._most < len(self._images):
            self._images = random_subset(self._images, self._most)

    def __call__(self, checkpoint: Checkpoint) -> dict[str, Any]:
        if not (self._is_series or self._keeps_outputs):
            return self._figures(checkpoint, self._out)
        folder = self._out / str(checkpoint.step)
        weights = self._source.name, checkpoint.seconds
        options = self._options.replace(follow=False, every_checkpoint=False)
        callbacks, data = list(self._callbacks), self._images.info()
        key = content_key(weights=weights, options=options, callbacks=callbacks, data=data)
        how = FormerRepr(options, "Evaluation"), callbacks
        former = former_key(weights, how, FormerRepr(data, "DataInfo"))
        done = folder / f".done-{key}"
        is_done = done.exists() or (folder / f".done-{former}").exists()
        earlier = json_in(folder / "results.json")
        if self._is_series and is_done and earlier and not (folder / INCOMPLETE).exists():
            return earlier
        with marked_until_done(folder):
            for stale in folder.glob(".done-*"):
                stale.unlink()
            results = self._figures(checkpoint, folder if self._is_series else self._out)
            scalars, pictures = (
                self._outputs(checkpoint, folder) if self._keeps_outputs else ({}, {})
            )
            write_json(folder / "results.json", results := results | scalars)
            self._show(checkpoint.step, results, pictures, folder)
            write_text(done, "")
        return results

    @cached_property
    def _run(self) -> LoadedRun:
        return replace(self._source.load(), batch_size=self._options.batch_size)

    def _figures(self, checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
        source, loaded, results = self._source, self._run.at(checkpoint), dict[str, Any]()
        request = Request(source.name, folder, self._options.ten_crop, self._most)
        for evaluator in self._evaluators:
            results |= evaluator.report(loaded, self._images, request)
        if not (results or self._keeps_outputs):
            raise UserError(f"{source.record.method} has no measure of its own. Use 'transfer'.")
        return results | {"test_images": len(self._images), "checkpoint_step": checkpoint.step}

    def _outputs(
        self, checkpoint: Checkpoint, folder: Path
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        files, images = folder / "model_outputs", self._images
        outputs = write_outputs(files, self._run.at(checkpoint), images, self._options.batch_size)
        scalars, pictures = dict[str, float](), dict[str, np.ndarray]()
        for name, callback in self._callbacks.items():
            numbers, drawn = call_back(name, callback, files, images, outputs, self._source.config)
            scalars |= numbers
            pictures |= drawn
        return scalars, pictures

    def _show(
        self, step: int, results: dict[str, Any], pictures: dict[str, np.ndarray], folder: Path
    ) -> None:
        figures = {name: value for name, value in results.items() if isinstance(value, float)}
        if self._is_series:
            log.info(f"step {step}  " + "  ".join(f"{k} {v:.4g}" for k, v in figures.items()))
        with closing(Board(self._out / "tensorboard")) as board:
            for name, value in figures.items():
                board.scalar(step, f"evaluation/{name}", value)
            for tag, pixels in pictures.items():
                write_png(path := folder / f"{tag.replace('/', '-')}.png", pixels)
                board.picture(step, tag, path, pixels.shape)
