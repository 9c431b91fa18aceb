"""Start a run from the weights of another, by name."""

from collections.abc import Iterable
from pathlib import Path

from ssl_trainers.console import log
from ssl_trainers.core.checkpoints import Checkpoint
from ssl_trainers.core.config import Config
from ssl_trainers.core.networks import average_name, require_matches
from ssl_trainers.core.parts import in_scopes
from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.errors import UserError, first_few


def open_init(init: str) -> Checkpoint:
    if not Path(init).exists():
        raise UserError(f"--init {init} does not exist. Name a run or one of its checkpoints.")
    return Checkpoint(Path(init)) if Path(init).is_file() else RunFolder(init).checkpoint()


def warm_start(weights: Arrays, config: Config) -> Arrays:
    """`weights`, with those replaced that --init has and its filters let through."""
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
    loaded = evaluated_weights(source, [name for name in wanted if name in source.names])
    if not loaded:
        raise UserError(
            f"--init {config.init} has none of the wanted variables; it holds "
            f"{_scopes(sorted(source.names))}. Check --model and the --init-* filters."
        )
    for name, value in loaded.items():
        if value.shape != weights[name].shape:
            raise UserError(
                f"{name} has shape {value.shape} in --init, but {weights[name].shape} here. Give "
                f"the same --model and --width, or --init-exclude {name.partition('/')[0]}."
            )
    log.info(f"Loaded {len(loaded)} variables from {source.path}")
    if missing := [name for name in wanted if name not in loaded]:
        log.info(f"Not in --init, so starting at random: {_scopes(missing)}")
    return weights | {name: value.astype(weights[name].dtype) for name, value in loaded.items()}


def evaluated_weights(checkpoint: Checkpoint, names: Iterable[str]) -> Arrays:
    """The variables as evaluation sees them: their moving averages, where the run kept any."""
    stored = {n: average_name(n) if average_name(n) in checkpoint.names else n for n in names}
    values = checkpoint.read(stored.values())
    return {name: values[entry] for name, entry in stored.items()}


def _scopes(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys("/".join(name.split("/")[:2]) for name in names)), 8)
