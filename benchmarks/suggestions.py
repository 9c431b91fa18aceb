"""Two rounds of labels that `suggest` chose, beside as many random ones.

python benchmarks/suggestions.py POOL [TEST] [--tail 50]

POOL has a folder for each class, which answers for whoever would label. Each draw leaves out a
twentieth of it, since `suggest` draws nothing by chance; so the draws can share one pretraining.
With --tail, the classes' sizes fall by that factor, in an order that is drawn. Without TEST, no
model is fitted: one round chooses all the images, and the classes that they show are counted.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from ssl_trainers import fit, suggest
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", type=Path)
parser.add_argument("test", type=Path, nargs="?")
parser.add_argument("--count", type=int, default=50, help="labels in each round")
parser.add_argument("--draws", type=int, default=3)
parser.add_argument("--minutes", type=float, default=5)
parser.add_argument("--tail", type=float, default=1, help="the largest class over the smallest")
args = parser.parse_args()


def write_manifest(file: Path, paths: list[Path], with_labels: bool = True) -> Path:
    with file.open("w", newline="") as stream:
        rows = ([path, path.parent.name * with_labels] for path in paths)
        csv.writer(stream).writerows([["path", "label"], *rows])
    return file


def filled_in(file: Path) -> list[Path]:
    with file.open(newline="") as stream:
        paths = [(file.parent / row["path"]).resolve() for row in csv.DictReader(stream)]
    write_manifest(file, paths)
    return paths


def drawn_pool(random: np.random.Generator) -> list[Path]:
    folders = sorted(args.pool.resolve().iterdir())
    shares = 0.95 * random.permutation(np.geomspace(1, 1 / args.tail, len(folders)))
    paths = []
    for folder, share in zip(folders, shares, strict=True):
        files = sorted(folder.iterdir())
        paths += [files[n] for n in random.permutation(len(files))[: round(share * len(files))]]
    return paths


def classes_in(paths: list[Path]) -> int:
    return len({path.parent for path in paths})


def trial(folder: Path, random: np.random.Generator) -> dict[str, float]:
    paths, figures = drawn_pool(random), {}
    pool, model = write_manifest(folder / "pool.csv", paths, with_labels=False), folder / "model"

    def fit_to(title: str, *manifests: Path) -> None:
        sets = {"unlabelled_data": pool, "val_data": args.test}
        results = fit(list(manifests), model, minutes=args.minutes, **sets)
        figures[f"accuracy, {title}"] = results["validation"]["accuracy"]
        figures[f"fit's own estimate, {title}"] = results["accuracy"]

    first, second = folder / "1.csv", folder / "2.csv"
    orders = [[paths[n] for n in random.permutation(len(paths))] for _ in range(200)]
    chosen = filled_in(suggest(data=pool, out=first, count=args.count * (1 if args.test else 2)))
    if args.test:
        fit_to("one round", first)
        chosen += filled_in(suggest(model, data=pool, out=second, count=args.count))
        fit_to("two rounds", first, second)
        fit_to("random", write_manifest(folder / "random.csv", orders[0][: len(chosen)]))
    for count in (args.count, len(chosen)):
        figures[f"classes, {count} chosen"] = classes_in(chosen[:count])
        figures[f"classes, {count} random"] = np.mean([classes_in(one[:count]) for one in orders])
    return figures


draws = []
for seed in range(args.draws):
    with tempfile.TemporaryDirectory() as scratch, quietly():
        draws.append(trial(Path(scratch), np.random.default_rng(seed)))
    print({title: round(float(value), 3) for title, value in draws[-1].items()}, flush=True)
means = {title: np.mean([draw[title] for draw in draws]) for title in draws[0]}
for title, mean in means.items():
    print(f"{mean:7.3f}  {title}")
if args.test:
    ratio = (1 - means["accuracy, two rounds"]) / (1 - means["accuracy, random"])
    print(f"{ratio:7.3f}  errors of two rounds over those of random labels; the goal is 0.8")
