"""The probes' classifiers, for the modules that import them from here."""

from ssl_trainers.tasks.classifiers import *  # noqa: F403
