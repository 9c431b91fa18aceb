"""The `ssl-trainers` program."""

import atexit
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from ssl_trainers import __version__
from ssl_trainers.cli.parser import Parser
from ssl_trainers.utils.errors import Interrupted, TrainingDiverged, UserError, WorkerLost
from ssl_trainers.utils.files import explaining_full_disk

COMMANDS = {
    "demo": "pretrain on a bundled sample, transfer, and print both accuracies",
    "fit": "make the best classifier that a few labels and a pool of images allow",
    "suggest": "choose the images to label next, and write them as a manifest for fit",
    "inspect": "count the images or videos, classes and sizes; --audit finds copies and faults",
    "train": "train a method on images or videos; the same command resumes its run",
    "resume": "carry on a run with its stored settings, or lengthen it",
    "transfer": "learn classes from a run's features, beside a random start",
    "evaluate": "score a run by its method's own measure, also while it trains",
    "compare": "train several methods for the same time, and rank them on your data",
    "sweep": "train one method with several settings, and show the effect of each",
    "report": "write one HTML page with the ranking, curves, montages and settings of runs",
    "predict": "write a class and its probability for every image or video to a CSV file",
    "export": "write a backbone, classifier or generator as .keras, SavedModel or ONNX",
    "embed": "write a run's features for every image or video to an HDF5 file",
    "rank": "rank a gallery's embeddings for each query: mAP, CMC, Recall@k and NMI",
    "refine": "correct an estimator's poses with a run of posefix; print AP before and after",
    "sample": "write a generator's images, a grid, an interpolation, the nearest training images",
    "score": "measure generated images by FID, KID, Inception score, precision and recall",
    "check": "run the conformance suite on a method of your own",
}
_REMEDIES: dict[int | None, str] = {
    errno.EACCES: "Check its permissions, and those of the folders above it.",
    errno.EROFS: "Give a place that can be written.",
    errno.ENAMETOOLONG: "Give a shorter name.",
    errno.EMFILE: "Raise the limit with 'ulimit -n'.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    if owns_process := arguments is None:
        collect_garbage_rarely()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # file names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name = _command_parser().parse_args(arguments[:1] or ["--help"]).command
        command = importlib.import_module(f"ssl_trainers.cli.{name}")
        # At the top, these would slow `--help` down.
        from ssl_trainers.engines.startup import spare_optional_imports
        from ssl_trainers.utils.console import activity

        if owns_process:
            spare_optional_imports()
        with explaining_full_disk("The result"), activity(f"Running {name}"):
            command.run(Parser(f"ssl-trainers {name}", description=COMMANDS[name]), arguments[1:])
    except UserError as error:
        return _fail(error, 2)
    except MemoryError:
        return _fail(UserError("Out of memory. Try fewer images or layers, or smaller ones."), 2)
    except TrainingDiverged as error:
        return _fail(error, 1)
    except WorkerLost as error:
        os._exit(_fail(error, 1))  # an orderly exit would wait for the worker that is gone
    except Interrupted as interruption:
        return 128 + interruption.signal
    except BrokenPipeError:  # as under `| head`
        os._exit(1)
    except OSError as error:
        return _fail(_explained(error), 2)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def collect_garbage_rarely() -> None:
    """Importing and tracing make millions of lasting objects; scanning them slows the start."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _command_parser() -> Parser:
    parser = Parser(
        "ssl-trainers",
        description="Learn features without labels, and see whether they help.\n\ncommands:\n"
        + "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        epilog="'ssl-trainers COMMAND --help' lists a command's flags.",
    )
    parser.require("command", "COMMAND", "one of the commands above", choices=COMMANDS)
    parser.other.add_argument("--version", action="version", version=__version__)
    return parser


def _explained(error: OSError) -> UserError:
    """The system's refusals are the user's to put right, wherever in a command they arise."""
    if error.strerror is None:  # a library's, in its own words
        return UserError(str(error))
    remedy = _REMEDIES.get(error.errno, "Check it, then give the same command again.")
    return UserError(f"{error.filename or 'A file'} cannot be used ({error.strerror}). {remedy}")


def _fail(error: Exception, status: int) -> int:
    print(f"error: {error}", file=sys.stderr, flush=True)
    return status
