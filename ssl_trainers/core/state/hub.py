"""This module fetches the files of models on Hugging Face, which are named `owner/model`.

A name may end in `@revision`, which is a branch, a tag or a commit.
"""

from functools import cache
from pathlib import Path

from ssl_trainers.utils.errors import UserError

DESCRIPTION = "config.json"


class WeightsUnavailable(UserError):
    pass


def hub_file(model: str, name: str, remedy: str) -> Path:
    """Return a file's path in Hugging Face's cache, after fetching it if it is not there."""
    from huggingface_hub import hf_hub_download

    repository, _, revision = model.partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except Exception as error:  # its own errors, and those of whichever HTTP client it uses
        raise WeightsUnavailable(
            f"{name} of {model} is not in the cache, and cannot be fetched from Hugging Face "
            f"({type(error).__name__}). {remedy}"
        ) from None


@cache
def pinned(model: str) -> str:
    """Return `owner/model@commit`. A branch that moves meanwhile does not change the answer."""
    remedy = "If you meant a run, check its path; else check the name and the network."
    snapshot = hub_file(model, DESCRIPTION, remedy).parent  # The cache names it by its commit.
    return f"{model.partition('@')[0]}@{snapshot.name}"
