"""`inspect --audit` on real images with planted faults, beside what a user would do instead.

python benchmarks/planted_faults.py IMAGES FOREIGN [--count 1000] [--out DIR]

Some of IMAGES, a folder of classes, are audited as they are, and again with faults: a tenth of the
labels wrong, copies of a tenth, and a few blank and blurred images and images of FOREIGN. Copies
of another twentieth form the validation set. The peers for copies are a perceptual hash (the signs
of 8x8 cosine coefficients) and the cosine of the audit's own features, each at the threshold that
turns out best. The peer for labels is the confidence of scikit-learn's logistic regression.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
from planting import (
    blank,
    blurred,
    copies_of,
    drawn_files,
    hashes,
    report,
    report_at_best,
    rgb,
    saved,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from ssl_trainers import inspect
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.evaluation.curation.descriptions import Describer, Encoders
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.utils.console import quietly

FEW = 10
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path)
parser.add_argument("foreign", type=Path)
parser.add_argument("--count", type=int, default=1000)
parser.add_argument("--out", type=Path, help="keep the sets and their audits here")
args = parser.parse_args()
random = np.random.default_rng(0)


def audited(name: Path, labels: dict[Path, str], **settings: Path) -> list[dict[str, str]]:
    with (manifest := name.with_suffix(".csv")).open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *labels.items()])
    print(f"{name.name}: {inspect(manifest, name, audit=True, **settings)['audit']['findings']}")
    with (name / "findings.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def features(manifest: Path) -> np.ndarray:
    reader = Reader(ReadOptions(stretch=True), None, Compute.cache_gb)
    images = reader.open(str(manifest), reader.list(str(manifest)))
    describer = Describer.of_encoders(Encoders.open((), "this"), images, Compute())
    return unit_rows(describer.describe([images], None).vectors)


with tempfile.TemporaryDirectory() as scratch, quietly():
    root = (args.out or Path(scratch)).resolve()
    files = drawn_files(args.images, args.count + FEW, random)
    files, spare, tenth = files[:-FEW], files[-FEW:], (len(files) - FEW) // 10
    labels, size = {file: file.parent.name for file in files}, rgb(files[0]).size
    copies = saved(root / "copies", copies_of(files[:tenth], random))
    leaked = files[tenth : tenth + tenth // 2]
    saved(root / "val", copies_of(leaked, random))
    strays = [rgb(file).resize(size) for file in drawn_files(args.foreign, FEW, random)]
    others = {
        "blank": saved(root / "blank", [blank(rgb(file), random) for file in spare]),
        "blurred": saved(root / "blurred", [blurred(rgb(file), random) for file in spare]),
        "outlier": saved(root / "outlier", strays),
    }
    audited(root / "clean", labels)

    classes = sorted(set(labels.values()))
    wrong = files[-tenth:] if len(classes) > 1 else []
    labels |= {file: random.choice([c for c in classes if c != labels[file]]) for file in wrong}
    labels |= {copy: labels[file] for copy, file in zip(copies, files, strict=False)}
    labels |= {file: "" for own in others.values() for file in own}
    findings = audited(root / "planted", labels, val_data=root / "val")

    def of_kind(kind: str) -> list[Path]:
        return [Path(row["path"]) for row in findings if row["kind"] == kind]

    planted = set(map(frozenset, zip(files, copies, strict=False)))
    pairs = ({Path(row["path"]), Path(row["other"])} for row in findings if row["kind"] == "copy")
    report("copies", set(map(frozenset, pairs)), planted)
    every, vectors = [*files, *copies], features(root / "planted.csv")
    report_at_best("  by a hash", (bits := hashes(every)) @ bits.T, every, planted)
    report_at_best("  by cosine", vectors @ vectors.T, every, planted)
    for kind, own in {"leak": leaked, **others}.items():
        report(kind, set(of_kind(kind)), set(own))
    if wrong:
        report("labels", set(of_kind("label")), set(wrong))
        first = of_kind("label")[: tenth // 2]
        print(f"    {np.isin(first, wrong).mean():.3f} of the first {len(first)} are wrong")
        given = np.searchsorted(classes, [labels[file] for file in files])
        model, folds = (
            LogisticRegression(C=10, max_iter=500),
            KFold(5, shuffle=True, random_state=0),
        )
        trust = cross_val_predict(
            model, vectors[: len(files)], given, cv=folds, method="predict_proba"
        )
        order = np.argsort(trust[np.arange(len(files)), given])[: len(first)]
        print(f"    {np.mean(order >= len(files) - tenth):.3f} by logistic regression")
