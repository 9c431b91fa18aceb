"""A process kills itself at an exact moment, which a watcher on a busy machine could miss."""

import os
import signal
import sys

from ssl_trainers.core.training.loop import Loop


def die_while_writing(ending):
    """Die when a file whose path has this ending is written but has not yet taken its name."""

    def watch(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(ending):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def die_after_step(step):
    after_call = Loop._after_call

    def dying(loop, *arguments):
        after_call(loop, *arguments)
        if loop.step == step:
            os.kill(os.getpid(), signal.SIGKILL)

    Loop._after_call = dying
