"""`ssl-trainers report RUN..`."""

from ssl_trainers.api.report import paper_folder, write_report
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_argument(
        "runs", nargs="+", metavar="RUN", help="or a folder that compare or transfer wrote"
    )
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page")
    page = write_report(**parser.given(arguments))
    print(f"Open {page} in a browser. Its tables and plots for a paper are in {paper_folder(page)}")
