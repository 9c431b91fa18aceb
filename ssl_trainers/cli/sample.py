"""`ssl-trainers sample RUN` writes a generator's images."""

from ssl_trainers.api.sample import sample
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.samples import Sampling


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.require("--out", "DIR", "the folder for the images")
    purpose = "the classes to generate, of a --conditional run; by default all"
    parser.add("--class", "NAME", purpose, main=True, nargs="+", dest="classes")
    parser.add("--grid", "FILE.png", "also show the samples side by side", main=True)
    parser.add("--interpolation", "FILE.png", "also show the steps from one sample to another")
    parser.add("--nearest", "FILE.png", "also show each sample's nearest training images")
    parser.add("--data", "DATA", "the images that --nearest searches; by default the run's own")
    parser.add_image_root()
    add_settings(parser, Sampling, Compute)
    given = parser.given(arguments)
    print(f"Wrote {len(sample(**given)):,} samples to {given['out']}")
