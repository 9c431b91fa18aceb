"""What all plots do alike."""

import warnings
from pathlib import Path
from typing import Any

from ssl_trainers.files import atomic_path


def shortened(name: str, longest: int) -> str:
    """Its end, which tells paths apart, without characters that cannot be written."""
    name = name if len(name) <= longest else f"…{name[1 - longest :]}"
    return name.encode(errors="replace").decode()


def save_figure(figure: Any, path: Path) -> None:
    with atomic_path(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(scratch, format="png", dpi=110)
