"""All plots share this style, which suits a paper, and these functions that save them."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.utils.files import atomic_path

COLUMN, PAGE = 3.25, 6.75  # inches of text, in a paper of two columns
# The first seven are Okabe and Ito's. The others are at least as far from each colour as those are
# from each other, under each of the three kinds of colour blindness.
PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#551177", "#99bb66", "#663311", "#9988ff", "#5544bb"),
)
MARKERS = "osD^vPX<>p*hd"  # There is one more than colours, so that 156 series differ.
_DPI, _DPI_OF_PICTURES = 220, 110
_LONGEST_ENTRY = 50  # characters in a line of a legend, which fill a column
_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # This is TrueType. Publishers refuse Type 3.
    "font.size": 7,
    "axes.labelsize": 7.5,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.35,
    **{f"{axis}tick.major.{key}": n for axis in "xy" for key, n in (("size", 2.5), ("width", 0.6))},
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in our style, whatever the user's own is. It also decorates: `@styled()`."""
    from matplotlib import style  # slow to import

    with warnings.catch_warnings(), style.context(["default", _STYLE]):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def new_figure(height: float, width: float = COLUMN) -> Any:
    """Return a figure of so many inches, to be printed unscaled. Draw it under `styled`."""
    from matplotlib.figure import Figure

    return Figure((width, height), _DPI, layout="constrained")


def series_look(number: int, is_reference: bool = False) -> dict[str, Any]:
    """Return the keywords of `plot` for a series. A reference is dashed, with hollow markers."""
    look = {"color": PALETTE[number % len(PALETTE)], "marker": MARKERS[number % len(MARKERS)]}
    return look | ({"linestyle": "--", "markerfacecolor": "white"} if is_reference else {})


def add_legend(figure: Any, handles: Mapping[str, Any]) -> None:
    """Put a legend below the axes, in as many columns as fit. The figure grows by its height."""
    labels = [wrapped(label, _LONGEST_ENTRY) for label in handles]
    for columns in range(min(len(labels), 4), 0, -1):
        legend = figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns)
        for text in legend.get_texts():
            text.set_parse_math(False)
        width, height = legend.get_window_extent().size / figure.dpi
        if columns == 1 or width < figure.get_figwidth() - 0.05:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + height)


def wrapped(text: str, longest: int) -> str:
    """Break the lines of `text`, and replace what cannot be encoded."""
    lines = (textwrap.fill(line, longest) for line in text.splitlines())
    return "\n".join(lines).encode(errors="replace").decode()


def shortened(name: str, longest: int) -> str:
    """Keep the end of `name`, which tells paths apart, and replace what cannot be encoded."""
    name = name if len(name) <= longest else f"…{name[1 - longest :]}"
    return name.encode(errors="replace").decode()


@styled()
def rendered(figure: Any, kind: str) -> bytes:
    """Return the figure as the bytes of a file of this `kind`, such as png or svg."""
    figure.savefig(buffer := io.BytesIO(), format=kind)
    return buffer.getvalue()


def save_figure(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(rendered(figure, path.suffix[1:]))


def figure_pixels(figure: Any) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(rendered(figure, "png"))).convert("RGB"))


@styled()
def picture_grid(path: Path, title: str, rows: list[list[tuple[np.ndarray, str, str]]]) -> None:
    """Each cell is a picture, its caption and the caption's colour."""
    from matplotlib.figure import Figure  # slow to import

    caption = 0.15 * (2 + rows[0][0][1].count("\n"))  # inches
    columns, height = max(map(len, rows)), 0.4 + (1.15 + caption) * len(rows)
    figure = Figure((1.3 * max(columns, 3), height), _DPI_OF_PICTURES)
    figure.suptitle(title, y=1 - 0.1 / height, size=12)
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
