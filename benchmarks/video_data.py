"""Memory and waiting with ten times the footage, cached and sought, and with an hour-long video.

python benchmarks/video_data.py VIDEOS

The long video repeats the first of VIDEOS, which must be an MP4 file, without encoding it again.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import av
from measuring import pace, run_command

from ssl_trainers.datasets.video.sources import list_videos

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("videos")
listing = list_videos(parser.parse_args().videos)


def write_an_hour(source: Path, path: Path) -> None:
    with av.open(path, "w") as long, av.open(source) as short:
        stream = short.streams.video[0]
        copy = long.add_stream_from_template(stream)
        for start in range(0, round(3600 / stream.time_base), stream.duration):
            short.seek(0)
            for packet in short.demux(stream):
                if packet.dts is not None:
                    packet.pts, packet.dts = packet.pts + start, packet.dts + start
                    packet.stream = copy
                    long.mux(packet)


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    os.environ["SSL_TRAINERS_CACHE"] = str(scratch / "cache")
    for copies in (1, 10):
        (folder := scratch / f"{copies} times").mkdir()
        for number in range(copies * len(listing.names)):
            source = listing.path(number % len(listing.names))
            shutil.copyfile(source, folder / f"{number}{source.suffix}")
    (scratch / "an hour").mkdir()
    write_an_hour(listing.path(0), scratch / "an hour" / "long.mp4")
    for data, cache_gb in [("1 times", 8), ("10 times", 8), ("an hour", 8), ("an hour", 0)]:
        run = scratch / f"run {data} {cache_gb}"
        flags = ["--data", scratch / data, "--out", run, "--cache-gb", cache_gb, "--steps", 100]
        cost = run_command("train", "video-speed", *flags, quiet=True)
        seconds, waiting = pace(run, 10)
        print(
            f"{data}, {'cached' if cache_gb else 'sought'}: {1000 * seconds:.0f} ms a step, "
            f"waiting {waiting:.1%}, peak {cost.peak_gb:.2f} GB, {cost.seconds:.0f} s in all",
            flush=True,
        )
