"""`ssl-trainers export RUN`."""

import json

from ssl_trainers.api.export import Exporting, description_of, export
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run(or_weights=True)
    parser.require(
        "--out", "PATH", "the file to write, or the folder for savedmodel, timm or transformers"
    )
    add_settings(parser, Exporting)
    path = export(**parser.given(arguments))
    notes = json.loads(description_of(path).read_text())
    ends = (
        "{name} {shape}".format(**notes[end]).replace("None", "N") for end in ("input", "output")
    )
    print(f"Wrote the {notes['network']} to {path}: from {' to '.join(ends)}.")
    print(f"It is within {notes['difference']:.1g} of the run. {path}.json describes it.")
