"""`ssl-trainers inspect DATA` prints what a data set holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssl_trainers.api.inspect import Inspection, inspect
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.parser import DATA_HELP, Parser
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.utils.errors import first_few

_MOST_LISTED = 20


def run(parser: Parser, arguments: list[str]) -> None:
    parser.require("data", "DATA", DATA_HELP)
    parser.add("--out", "DIR", "a folder for results.json, montage.png and the audit", main=True)
    parser.add("--val-data", "DATA", "a validation or test set, whose copies --audit finds")
    parser.add_image_root()
    videos = "read videos: for folders of frames, manifests, or videos beside images"
    parser.other.add_argument("--videos", action="store_true", help=videos)
    add_settings(parser, Inspection, Compute)
    given = parser.given(arguments)
    found = inspect(**given)
    noun = "videos" if "videos" in found else "images"
    print(f"{noun}:     {found['images']:,} ({found['unlabelled']:,} without a class)")
    print(f"classes:    {len(found['classes']):,}  {_counts(found['classes'])}".rstrip())
    if found["images"]:
        for side in ("heights", "widths"):
            print(f"{side + ':':11}", "{min} to {max}, median {median}".format(**found[side]))
        print(f"trains at:  {found['default_image_size']} px, unless --image-size is given")
        print(f"formats:    {_counts(found['formats'])}")
        if noun == "videos":
            print("frames:     {min} to {max}, median {median}".format(**found["frames"]))
            print(f"per second: {_counts(found['frame_rates']) or 'not stated'}")
            print(f"read at:    {found['default_frame_rate']:.4g}, unless --frame-rate is given")
        else:
            print(f"modes:      {_counts(found['modes'])}")
            _print_pixels(found)
    print(f"skipped:    {len(found['skipped']):,}")
    for name, reason in list(found["skipped"].items())[:_MOST_LISTED]:
        print(f"  {name}: {reason}")
    if holes := found.get("skipped_tiles"):
        print(f"tiles of NaN or nodata, left out: {_counts(holes)}")
    if gaps := found.get("filled_values"):
        print(f"NaN or nodata values, filled: {_counts(gaps)}")
    if audit := found.get("audit"):
        _print_audit(audit, found["images"], given.get("out"))
    elif "out" in given:
        print(f"The whole lists and a montage are in {given['out']}")


def _print_audit(audit: dict[str, Any], count: int, out: str | None) -> None:
    print(f"findings:   {_counts(audit['findings'])}")
    print(f"cleaned:    {audit['kept']:,} of the {count:,} images stay")
    for note in audit["notes"]:
        print(f"note: {note}")
    if out is None:
        print("Give --out for a page of their pictures, findings.csv and a cleaned manifest.")
    else:
        print(f"Open {Path(out, 'audit.html')}. findings.csv and the cleaned set lie beside it.")


def _print_pixels(found: dict[str, Any]) -> None:
    kind = "measurements" if found["image_kind"] == "measured" else "pictures"
    tiles = f", in {found['tiles']:,} tiles" if found["tiles"] > found["images"] else ""
    print(f"read as:    {kind}{tiles}")
    print("channels:   {channels}, of {dtype}, with {bits} bits in use".format(**found))
    ranges = ["{:.6g} to {:.6g}".format(*ends) for ends in found["ranges"]]
    print(f"ranges:     {first_few(ranges, _MOST_LISTED)} (in a sample)")
    preset = found["suggested_preset"]
    reason = ", as nothing in the sample tells which way is up" * preset.endswith("no-up")
    print(f"suggested:  --preset {preset}{reason}")


def _counts(counts: Mapping[str, int]) -> str:
    return first_few([f"{name} ({count:,})" for name, count in counts.items()], _MOST_LISTED)
