"""The command `ssl-trainers fit`."""

from typing import Any

from ssl_trainers.api.fit import fit
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.evaluation.fit.settings import FitSettings


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("--data", "DATA", f"labelled images, from one or more: {DATA_HELP}", nargs="+")
    parser.require("--out", "RUN", "the folder for the model")
    parser.add("--unlabelled-data", "DATA", "a pool of similar images without labels", main=True)
    parser.add("--val-data", "DATA", "labelled images to test on; they decide nothing")
    parser.add_image_root()
    add_settings(parser, FitSettings, ImageSettings, Compute)
    given = parser.given(arguments)
    several = given.pop("data")
    results = fit(several if len(several) > 1 else several[0], **given)
    _print_ingredients(results, metric := results["metric"])
    for title, figures in (("Expected", results), ("Validation", results.get("validation"))):
        if figures and figures[metric] is not None:
            low, high = figures[f"{metric}_interval"]
            print(f"{title} {metric}: {figures[metric]:.3f} (95%: {low:.3f} to {high:.3f})")
    for warning in results["warnings"]:
        print(f"warning: {warning}")
    print(f"The model is in {given['out']}, for predict, evaluate, embed, report and export.")


def _print_ingredients(results: dict[str, Any], metric: str) -> None:
    steps = results["ingredients"]
    columns = {"held-out labels": metric, "--val-data": f"validation_{metric}"}
    if not (columns := {title: key for title, key in columns.items() if steps[0][key] is not None}):
        return
    titles = [("+ " if number else "") + step["ingredient"] for number, step in enumerate(steps)]
    width = max(map(len, titles))
    print(f"{f'The {metric} of':{width + 2}}" + "".join(f"{title:>17}" for title in columns))
    for title, step in zip(titles, steps, strict=True):
        print(f"  {title:{width}}" + "".join(f"{step[key]:17.3f}" for key in columns.values()))
