"""`ssl-trainers sample RUN`."""

from ssl_trainers.api.sample import Sampling, sample
from ssl_trainers.cli.parser import Parser
from ssl_trainers.core.config.runtime import Compute


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.add_argument("--out", required=True, metavar="DIR", help="receives the PNG files")
    parser.add_argument("--grid", metavar="FILE.png", help="also show the samples side by side")
    parser.add_argument("--interpolation", metavar="FILE.png", help="also walk between samples")
    parser.add_argument(
        "--nearest", metavar="FILE.png", help="also show each one's nearest training images"
    )
    parser.add_data("--data", "for --nearest; by default the run's own", required=False)
    parser.add_image_root()
    parser.add_settings("the samples", Sampling)
    parser.add_settings("where it runs", Compute)
    given = parser.given(arguments)
    print(f"Wrote {len(sample(**given)):,} samples to {given['out']}")
