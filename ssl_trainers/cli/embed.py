"""`ssl-trainers embed RUN` writes a run's features to an HDF5 file."""

from ssl_trainers.api.embed import embed
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.embedding import Embedding


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run(or_weights=True)
    parser.require("--data", "DATA", f"the images to embed: {DATA_HELP}")
    parser.require("--out", "FILE.h5", "the file for emb, paths and identities")
    parser.add_image_root()
    add_settings(parser, Embedding, ImageSettings, Compute)
    print(f"Wrote {embed(**parser.given(arguments))}")
