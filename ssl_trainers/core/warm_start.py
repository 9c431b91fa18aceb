"""Start a run from the weights of another, by name."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssl_trainers.console import log
from ssl_trainers.core.checkpoints import Checkpoint
from ssl_trainers.core.networks import average_name, require_matches, scopes_of
from ssl_trainers.core.parts import in_scopes
from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.errors import UserError

if TYPE_CHECKING:
    from ssl_trainers.core.trainer import Trainer


def open_init(init: str) -> Checkpoint:
    if not Path(init).exists():
        raise UserError(f"--init {init} does not exist. Name a run or one of its checkpoints.")
    return Checkpoint(Path(init)) if Path(init).is_file() else RunFolder(init).checkpoint()


def warm_start(weights: Arrays, trainer: "Trainer[Any]") -> Arrays:
    """`weights`, with those replaced that --init has and its filters let through."""
    config = trainer.config
    if not config.init:
        return weights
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
    stored = evaluated_weights(source, stored_as.values())
    loaded = {name: stored[entry] for name, entry in stored_as.items()}
    if not loaded:
        raise UserError(
            f"--init {config.init} has none of the wanted variables; it holds "
            f"{scopes_of(sorted(source.names))}. Check --model and the --init-* filters."
        )
    for name, value in loaded.items():
        if value.shape != weights[name].shape:
            raise UserError(
                f"{name} has shape {value.shape} in --init, but {weights[name].shape} here. Give "
                f"the same --model and --width, or --init-exclude {name.partition('/')[0]}."
            )
    log.info(f"Loaded {len(loaded)} variables from {source.path}")
    if missing := [name for name in wanted if name not in loaded]:
        log.info(f"Not in --init, so starting at random: {scopes_of(missing)}")
    return weights | {name: value.astype(weights[name].dtype) for name, value in loaded.items()}


def evaluated_weights(checkpoint: Checkpoint, names: Iterable[str]) -> Arrays:
    """The variables as evaluation sees them: their moving averages, where the run kept any."""
    stored = {n: average_name(n) if average_name(n) in checkpoint.names else n for n in names}
    values = checkpoint.read(stored.values())
    return {name: values[entry] for name, entry in stored.items()}
