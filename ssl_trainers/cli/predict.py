"""`ssl-trainers predict RUN` writes a run's predictions for new files."""

from ssl_trainers.api.predict import Predicting, predict
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.require("--data", "DATA", f"the images to predict for: {DATA_HELP}")
    parser.require("--out", "FILE.csv", "the table of paths and predictions; for masks, a folder")
    parser.add_image_root()
    add_settings(parser, Predicting, ImageSettings, Compute)
    print(f"Wrote {predict(**parser.given(arguments))}")
