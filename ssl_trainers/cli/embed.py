"""`ssl-trainers embed RUN`."""

from ssl_trainers.api.embed import embed
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.embedding import Embedding


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run(or_weights=True)
    parser.add_data("--data", DATA_HELP)
    parser.add_argument(
        "--out", required=True, metavar="FILE.h5", help="receives emb, paths and identities"
    )
    parser.add_image_root()
    parser.add_settings("what is embedded", Embedding)
    parser.add_settings("how images are read; by default as in the run", ImageSettings)
    parser.add_settings("where it runs", Compute)
    print(f"Wrote {embed(**parser.given(arguments))}")
