"""`ssl-trainers report RUN..` describes runs in one HTML page."""

from ssl_trainers.api.report import paper_folder, write_report
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("runs", "RUN", "runs, or folders that compare or transfer wrote", nargs="+")
    parser.require("--out", "FILE.html", "the page to write")
    page = write_report(**parser.given(arguments))
    print(f"Open {page} in a browser. Its tables and plots for a paper are in {paper_folder(page)}")
