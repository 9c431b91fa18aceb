"""`ssl-trainers score`."""

from typing import Any

from ssl_trainers.api.score import Scoring, score
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.runtime import Compute

_FIGURES = {
    "fid": "FID",
    "kid": "KID",
    "inception_score": "Inception score",
    "precision": "precision",
    "recall": "recall",
}


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers score --real DATA --fake DATA_OR_RUN --out DIR [flags]"
    parser.add_data("--real", DATA_HELP)
    parser.add_data("--fake", "other images, or a run of gan or dfgan")
    parser.add_argument("--out", required=True, metavar="DIR", help="receives results.json")
    parser.add_checkpoint()
    parser.add_image_root()
    parser.add_settings("the scores", Scoring)
    parser.add_settings("where it runs", Compute)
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
            print(f"  {title:16}{results[key]:.4g}{spread}")
