"""`ssl-trainers export RUN`."""

import json

from ssl_trainers.api.export import Exporting, description_of, export
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers export RUN --out PATH [flags]"
    parser.add_stored_run()
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="the file, or a SavedModel's folder"
    )
    parser.add_settings("what is written", Exporting)
    path = export(**parser.given(arguments))
    notes = json.loads(description_of(path).read_text())
    ends = (
        "{name} {shape}".format(**notes[end]).replace("None", "N") for end in ("input", "output")
    )
    print(f"Wrote the {notes['network']} to {path}: from {' to '.join(ends)}.")
    print(f"It is within {notes['difference']:.1g} of the run. {path}.json describes it.")
