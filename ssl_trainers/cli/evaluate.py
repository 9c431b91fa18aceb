"""`ssl-trainers evaluate RUN` scores a run by its method's evaluators."""

from ssl_trainers.api.evaluate import Evaluation, evaluate
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.cli.score import print_scores
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.require("--data", "DATA", f"the images to test on: {DATA_HELP}")
    parser.require("--out", "DIR", "the folder for results.json")
    parser.add_image_root()
    parser.add("--callbacks", "FUNCTION", "dotted paths of functions to read --outputs", nargs="+")
    add_settings(parser, Evaluation, ImageSettings, Compute)
    results = evaluate(**parser.given(arguments))
    if "extractor" in results:
        return print_scores(results)
    for name, value in results.items():
        if isinstance(value, float):
            interval = results.get(f"{name}_interval")
            ends = " ({:.4f} to {:.4f})".format(*interval) if interval else ""
            print(f"{name}: {value:.4f}{ends}")
