"""All plots share these functions, which render and save Matplotlib figures."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.utils.files import atomic_path


def shortened(name: str, longest: int) -> str:
    """Keep the end of `name`, which tells paths apart, and replace what cannot be encoded."""
    name = name if len(name) <= longest else f"…{name[1 - longest :]}"
    return name.encode(errors="replace").decode()


def rendered(figure: Any, kind: str) -> bytes:
    """Return the figure as the bytes of a file of this `kind`, such as png or svg."""
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with warnings.catch_warnings(), rc_context({"pdf.fonttype": 42}):  # publishers refuse Type 3
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save_figure(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(rendered(figure, path.suffix[1:]))


def figure_pixels(figure: Any) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(rendered(figure, "png"))).convert("RGB"))


def picture_grid(path: Path, title: str, rows: list[list[tuple[np.ndarray, str, str]]]) -> None:
    """Each cell is a picture, its caption and the caption's colour."""
    from matplotlib.figure import Figure  # slow to import

    caption = 0.15 * (2 + rows[0][0][1].count("\n"))  # inches
    columns, height = max(map(len, rows)), 0.4 + (1.15 + caption) * len(rows)
    figure = Figure((1.3 * max(columns, 3), height))
    figure.suptitle(title, y=1 - 0.1 / height)
    # The axes are placed directly, because a layout engine takes seconds over so many.
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.01, "top": 1 - (0.35 + caption) / height}
    grid = figure.add_gridspec(len(rows), columns, wspace=0.08, hspace=caption / 1.15, **margins)
    for line, row in enumerate(rows):
        for column, (pixels, text, colour) in enumerate(row):
            axes = figure.add_subplot(grid[line, column])
            axes.imshow(pixels)
            axes.set_title(text, color=colour, size=9, parse_math=False, y=1)
            axes.set_axis_off()
    save_figure(figure, path)
