"""`ssl-trainers evaluate RUN`."""

from ssl_trainers.api.evaluate import Evaluation, evaluate
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.cli.score import print_scores
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.add_data("--data", DATA_HELP)
    parser.add_argument("--out", required=True, metavar="DIR", help="receives results.json")
    parser.add_image_root()
    parser.add_argument(
        "--callbacks",
        nargs="+",
        metavar="PATH",
        help="dotted paths of functions that read --outputs",
    )
    parser.add_settings("the evaluation", Evaluation)
    parser.add_settings("how images are read; by default as in the run", ImageSettings)
    parser.add_settings("where it runs", Compute)
    results = evaluate(**parser.given(arguments))
    if "extractor" in results:
        return print_scores(results)
    for name, value in results.items():
        if isinstance(value, float):
            interval = results.get(f"{name}_interval")
            print(
                f"{name}: {value:.4f}"
                + (" ({:.4f} to {:.4f})".format(*interval) if interval else "")
            )
