"""`report`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ssl_trainers.api.outputs import results_file
from ssl_trainers.errors import UserError
from ssl_trainers.files import PathLike, write_text
from ssl_trainers.report.contents import gather
from ssl_trainers.report.page import render_page
from ssl_trainers.report.paper import write_paper
from ssl_trainers.report.plots import Plots


def write_report(runs: PathLike | Sequence[PathLike], out: PathLike) -> Path:
    """Write one self-contained page about `runs`, which may still be training. Returns its path.

    Folders that `compare` or `transfer` wrote may be among them. For PAGE.html, the folder
    PAGE-paper receives the tables as CSV and LaTeX, and the plots as PDF.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not folders:
        raise UserError("Name at least one run to report on.")
    page = results_file(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} is to be a web page. End its name in .html.")
    contents = gather([Path(folder) for folder in folders])
    plots = Plots.of(contents)
    write_text(page, render_page(contents, plots))
    write_paper(paper_folder(page), contents, plots)
    return page


def paper_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-paper")
