"""`ssl-trainers refine RUN` corrects an estimator's poses."""

from ssl_trainers.api.refine import Refining, refine
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import Parser


def run(parser: Parser, arguments: list[str]) -> None:
    parser.add_stored_run()
    parser.require("--data", "COCO.json", "the list of images, with any annotations")
    parser.require("--poses", "POSES.json", "an estimator's poses, as COCO results")
    parser.require("--out", "FILE.json", "the file for the refined poses")
    parser.add("--montage", "FILE.png", "also draw a few of the poses", main=True)
    parser.add_image_root()
    add_settings(parser, Refining)
    given = parser.given(arguments)
    results = refine(**given)
    print(f"Wrote {results['written']:,} of {results['poses']:,} poses to {given['out']}")
    if "before" in results:
        print(f"{'':10}{'before':>8}{'after':>8}")
        for name in results["before"]:
            values = (results[side][name] for side in ("before", "after"))
            print(f"{name:10}" + "".join(f"{'-':>8}" if v is None else f"{v:8.4f}" for v in values))
