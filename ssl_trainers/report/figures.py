"""What all plots do alike."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.files import atomic_path


def shortened(name: str, longest: int) -> str:
    """Its end, which tells paths apart, without characters that cannot be written."""
    name = name if len(name) <= longest else f"…{name[1 - longest :]}"
    return name.encode(errors="replace").decode()


def rendered(figure: Any, kind: str) -> bytes:
    """As a file of this `kind`, such as png or svg."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=kind, dpi=110)
    return buffer.getvalue()


def save_figure(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(rendered(figure, "png"))


def figure_pixels(figure: Any) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(rendered(figure, "png"))).convert("RGB"))
