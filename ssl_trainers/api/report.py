"""The function `write_report` describes runs in one web page."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ssl_trainers.core.state.output_guard import foreign_file_error, results_file, results_folder
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.evaluation.curation.pictures import MAP, feature_pictures
from ssl_trainers.report.contents import Contents, gather
from ssl_trainers.report.page import as_file, render_page
from ssl_trainers.report.paper import write_paper
from ssl_trainers.report.plots.selection import Plots
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, json_in, write_text


def write_report(runs: PathLike | Sequence[PathLike], out: PathLike) -> Path:
    """Write one self-contained page about `runs`, which may still be training. Returns its path.

    Folders that `compare`, `sweep` or `transfer` wrote may be among them. For PAGE.html, the
    folder PAGE-paper receives the tables as CSV and LaTeX, and the plots as PDF.
    """
    folders = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not folders:
        raise UserError("Name at least one run to report on.")
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} is to be a web page. End its name in .html.")
    page = results_file(out, "report", folders)
    contents = gather([Path(folder) for folder in folders])
    plots = Plots.of(contents)
    _require_free(paper_folder(page), contents, plots)
    for run in contents.named:
        drawn = feature_pictures(RunFolder(run.folder), has_map=MAP in run.montages)
        run.montages.update({kind: as_file(pixels) for kind, pixels in drawn.items()})
    write_text(page, render_page(contents, plots))
    write_paper(paper_folder(page), contents, plots)
    return page


def paper_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-paper")


def _require_free(folder: Path, contents: Contents, plots: Plots) -> None:
    """Refuse to replace a user's files. A dry run finds the names of the tables and plots."""
    results_folder(folder, "report")
    earlier = json_in(folder / ".written.json") or []
    if others := [file for file in folder.glob("[!.]*") if file.name not in earlier]:
        with tempfile.TemporaryDirectory() as trial:
            write_paper(Path(trial), contents, plots)
            if clashes := [file for file in others if Path(trial, file.name).exists()]:
                raise foreign_file_error(clashes[0], "report")
