"""`ssl-trainers rank`."""

from pathlib import Path

from ssl_trainers.api.rank import RankSettings, rank
from ssl_trainers.cli.parser import Parser

_RANKS = (1, 2, 5, 10)


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = "ssl-trainers rank --query FILE.h5 --gallery FILE.h5 --out DIR [flags]"
    parser.add_argument("--query", required=True, metavar="FILE.h5", help="as embed writes it")
    parser.add_argument(
        "--gallery", required=True, metavar="FILE.h5", help="the same file, for leave-one-out"
    )
    parser.add_argument(
        "--out", required=True, metavar="DIR", help="receives results.json and the matches"
    )
    for side in ("query", "gallery"):
        purpose = f"the manifest of a {side} file that holds only emb"
        parser.add_argument(f"--{side}-data", metavar="FILE.csv", help=purpose)
    parser.add_image_root()
    parser.add_settings("the ranking", RankSettings)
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
