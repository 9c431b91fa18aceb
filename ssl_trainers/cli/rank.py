"""`ssl-trainers rank` ranks a gallery's embeddings for each query."""

from pathlib import Path

from ssl_trainers.api.rank import RankSettings, rank
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser

_RANKS = (1, 2, 5, 10)


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("--query", "FILE.h5", "the embeddings to find matches for, from embed")
    parser.require("--gallery", "FILE.h5", "those to search; the same file gives leave-one-out")
    parser.require("--out", "DIR", "the folder for results.json and the matches")
    for side in ("query", "gallery"):
        parser.add(f"--{side}-data", "FILE.csv", f"the manifest of a {side} file that has only emb")
    parser.add_image_root()
    add_settings(parser, RankSettings)
    given = parser.given(arguments)
    results = rank(**given)
    print(
        "{queries:,} queries, a gallery of {gallery:,}; {metric}, excluder {excluder}".format(
            **results
        )
    )
    if cmc := results["CMC"]:
        print(
            "mAP {mAP:.4f} (standard {standard_mAP:.4f}, Market {market_mAP:.4f})".format(**results)
        )
        print(", ".join(f"rank-{k} {cmc[min(k, len(cmc)) - 1]:.4f}" for k in _RANKS))
        print(", ".join(f"Recall@{k} {value:.4f}" for k, value in results["recall_at"].items()))
    elif results["nearest_distance"] is not None:
        print(f"mean distance to the nearest: {results['nearest_distance']:.4g}")
    if "nmi" in results:
        print(f"NMI {results['nmi']:.4f}")
    if (picture := Path(given["out"]) / "matches.png").exists():
        print(f"The nearest matches: {picture}")
