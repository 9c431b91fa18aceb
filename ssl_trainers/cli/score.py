"""`ssl-trainers score` measures generated images against real ones."""

from typing import Any

from ssl_trainers.api.score import Scoring, score
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.runtime import Compute

_FIGURES = {
    "fid": "FID",
    "kid": "KID",
    "inception_score": "Inception score",
    "precision": "precision",
    "recall": "recall",
    "copies": "share of copies",
}


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("--real", "DATA", f"the real images: {DATA_HELP}")
    parser.require("--fake", "DATA_OR_RUN", "the generated images, or the run of a GAN")
    parser.require("--out", "DIR", "the folder for results.json")
    parser.add_checkpoint()
    parser.add_image_root()
    add_settings(parser, Scoring, Compute)
    print_scores(score(**parser.given(arguments)))


def print_scores(results: dict[str, Any]) -> None:
    print(
        "{fake_images:,} images against {real_images:,} real ones, by {extractor}:".format(
            **results
        )
    )
    for key, title in _FIGURES.items():
        if results[key] is not None:
            deviation = results.get(f"{key}_deviation")
            spread = "" if deviation is None else f" ± {deviation:.2g} over subsets"
            print(f"  {title:17}{results[key]:.4g}{spread}")
