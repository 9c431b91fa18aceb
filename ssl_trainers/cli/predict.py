"""`ssl-trainers predict RUN`."""

from ssl_trainers.api.predict import Predicting, predict
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers predict RUN --data DATA --out FILE.csv [flags]"
    parser.add_stored_run()
    parser.add_data("--data", DATA_HELP)
    parser.add_argument(
        "--out", required=True, metavar="FILE.csv", help="receives path, class and probability"
    )
    parser.add_image_root()
    parser.add_settings("the table", Predicting)
    parser.add_settings("how images are read; by default as in the run", ImageSettings)
    parser.add_settings("where it runs", Compute)
    print(f"Wrote {predict(**parser.given(arguments))}")
