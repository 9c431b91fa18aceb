"""`ssl-trainers embed RUN`."""

from ssl_trainers.api.embedding import embed
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.add_data("--data", DATA_HELP)
    parser.add_argument("--out", required=True, metavar="FILE.h5", help="receives emb and paths")
    parser.add_image_root()
    parser.add_argument(
        "--layer", help="conv1, conv2, ...; by default features, the last one's mean"
    )
    parser.add_settings("where it runs", Compute)
    print(f"Wrote {embed(**parser.given(arguments))}")
