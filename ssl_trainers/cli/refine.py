"""`ssl-trainers refine RUN`."""

from ssl_trainers.api.refine import Refining, refine
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.usage = (
        "ssl-trainers refine RUN --data COCO.json --poses POSES.json --out FILE.json [flags]"
    )
    parser.add_stored_run()
    parser.add_argument(
        "--data", required=True, metavar="COCO.json", help="the images, and any annotations"
    )
    parser.add_argument(
        "--poses", required=True, metavar="POSES.json", help="an estimator's COCO results"
    )
    parser.add_argument(
        "--out", required=True, metavar="FILE.json", help="receives the refined ones"
    )
    parser.add_argument("--montage", metavar="FILE.png", help="receives a picture of a few")
    parser.add_image_root()
    parser.add_settings("how it runs", Refining)
    given = parser.given(arguments)
    results = refine(**given)
    print(f"Wrote {results['written']:,} of {results['poses']:,} poses to {given['out']}")
    if "before" in results:
        print(f"{'':10}{'before':>8}{'after':>8}")
        for name in results["before"]:
            values = (results[side][name] for side in ("before", "after"))
            print(f"{name:10}" + "".join(f"{'-':>8}" if v is None else f"{v:8.4f}" for v in values))
