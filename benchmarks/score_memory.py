"""Time and peak memory of `score`, with nothing cached.

python benchmarks/score_memory.py REAL FAKE [--extractor light]
"""

import argparse
import os
import tempfile

from measuring import run_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("real")
parser.add_argument("fake")
parser.add_argument("--extractor", default="light")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    os.environ["SSL_TRAINERS_CACHE"] = f"{scratch}/cache"
    flags = ["--real", args.real, "--fake", args.fake, "--extractor", args.extractor]
    for turn in ("first", "from cached statistics"):
        cost = run_command("score", *flags, "--out", f"{scratch}/out")
        print(f"{turn}: {cost.seconds:.0f} s, peak {cost.peak_gb:.2f} GB", flush=True)
