"""`ssl-trainers suggest` writes the images to label next."""

from ssl_trainers.api.suggest import suggest
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.sources.own_outputs import sheet_of
from ssl_trainers.evaluation.curation.suggestion import SuggestSettings


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add("run", "RUN", "a model from fit, whose doubts then count too", main=True, nargs="?")
    parser.usage = f"{parser.prog} [RUN] [flags]"
    parser.require("--data", "DATA", f"the pool to choose from: {DATA_HELP}")
    parser.require("--out", "FILE.csv", "the manifest to fill in; FILE-sheet.png shows its images")
    labelled = "images that have labels already, beside those of RUN"
    parser.add("--labelled-data", "DATA", labelled, main=True, nargs="+")
    parser.add_image_root()
    add_settings(parser, SuggestSettings, ImageSettings, Compute)
    manifest = suggest(**parser.given(arguments))
    print(f"Wrote {manifest} to fill in, and {sheet_of(manifest)} with its images.")
