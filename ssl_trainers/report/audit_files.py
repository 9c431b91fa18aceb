"""An audit is written as a table of findings, a cleaned set and a page of pictures."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

from ssl_trainers.core.state.earlier_outputs import is_audit_page, is_findings, remember
from ssl_trainers.core.state.output_guard import results_file, results_manifest
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.loading.images import is_npz
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.datasets.sources.python_data import is_items
from ssl_trainers.evaluation.curation.audit import COPY, KINDS, LEAK, Audit
from ssl_trainers.evaluation.curation.manifests import listed_columns, rows_of, write_manifest
from ssl_trainers.evaluation.curation.pictures import map_of
from ssl_trainers.report.page import as_file, render_template
from ssl_trainers.utils.figures import shortened
from ssl_trainers.utils.files import atomic_path, write_text
from ssl_trainers.utils.tables import write_csv

_MOST_SHOWN, _SIDE = 48, 124  # findings of each kind; pixels
_LONGEST_PATH = 56


class AuditFiles(NamedTuple):
    findings: Path
    page: Path
    cleaned: Path | None  # A Python data set has none.

    @classmethod
    def claim(cls, folder: Path, source: str, inputs: list[object]) -> Self:
        """Check the places before the work. A cleaned set that the user has edited is kept."""
        cleaned = folder / ("cleaned.npz" if is_npz(source) else "cleaned.csv")
        return cls(
            results_file(folder / "findings.csv", "inspect", inputs, is_findings),
            results_file(folder / "audit.html", "inspect", inputs, is_audit_page),
            None if is_items(source) else results_manifest(cleaned, "inspect", inputs),
        )

    def write(self, audit: Audit) -> None:
        paths, found = audit.images.paths, [one for kind in KINDS for one in audit.of_kind(kind)]
        table: dict[str, list[Any]] = {
            "path": [paths[one.position] for one in found],
            "kind": [one.kind for one in found],
            "other": [one.other for one in found],
            "score": [round(one.score, 4) for one in found],
        }
        write_csv(self.findings, table)
        if self.cleaned:
            _write_cleaned(self.cleaned, audit)
        write_text(self.page, _page(audit, self.cleaned))


def _write_cleaned(path: Path, audit: Audit) -> None:
    images = audit.images
    rows = np.delete(images.rows, sorted(audit.dropped))
    if listing := images.listing:
        columns = rows_of(listed_columns(images.source, listing), rows.tolist())
        # A command that needs --image-root for its other sets would apply it to this one too.
        write_manifest(path, columns, is_absolute=bool(listing.image_root))
        return
    with np.load(images.source, allow_pickle=False) as stored, atomic_path(path) as scratch:
        kept = {}
        for name in stored:
            with suppress(ValueError):  # An array of objects is never unpickled.
                values = stored[name]
                is_by_row = name != "classes" and values.shape[:1] == (len(images.names),)
                kept[name] = values[rows] if is_by_row else values
        with scratch.open("wb") as file:
            np.savez(file, **kept)
    remember(path)


def _page(audit: Audit, cleaned: Path | None) -> str:
    images, sections = audit.images, {}
    for kind in KINDS:
        found = audit.of_kind(kind)
        # Of the images that are left out, the least sure most need a look.
        shown = (found[::-1] if kind in (LEAK, COPY) else found)[:_MOST_SHOWN]
        others = audit.validation if kind == LEAK and audit.validation else images
        own, beside = [one.position for one in shown], [one.beside for one in shown]
        cards = zip(shown, _pictures(images, own), _pictures(others, beside), strict=True)
        sections[kind] = {"count": len(found), "cards": list(cards)}
    chart = None
    if len(audit.described):
        chart = as_file(map_of(images.subset(audit.described), audit.vectors))
    return render_template(
        "audit.html", audit=audit, sections=sections, chart=chart, cleaned=cleaned
    )


def _pictures(images: ImageSet, positions: list[int]) -> list[dict[str, Any] | None]:
    """Return each image in its own proportions, with its name and class. −1 stands for none."""
    pictures: dict[int, dict[str, Any]] = {}
    if wanted := [position for position in positions if position >= 0]:
        # Measurements are stretched beside ordinary images, or a blank would show as noise.
        shown = images.pictures(np.concatenate([wanted, evenly_spaced(len(images), 16)]))
        sizes = images.subset(np.array(wanted)).original_sizes
        for position, pixels, size in zip(wanted, shown, sizes, strict=False):
            height, width = np.rint(size * _SIDE / size.max()).clip(1).astype(int).tolist()
            picture, label = (
                Image.fromarray(pixels).resize((width, height)),
                images.labels[position],
            )
            pictures[position] = {
                "content": as_file(np.asarray(picture), "JPEG"),
                "path": shortened(images.names[images.rows[position]], _LONGEST_PATH),
                "label": "" if label == UNLABELLED else images.classes[label],
            }
    return list(map(pictures.get, positions))
