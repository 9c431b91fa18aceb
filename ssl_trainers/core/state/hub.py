"""This module fetches the files of models on Hugging Face."""

from pathlib import Path

from ssl_trainers.utils.errors import UserError


class WeightsUnavailable(UserError):
    pass


def hub_file(repository: str, name: str, remedy: str) -> Path:
    """Return a file's path in Hugging Face's cache, after fetching it if it is not there."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # its own errors, and those of whichever HTTP client it uses
        raise WeightsUnavailable(
            f"{name} of {repository} is not in the cache, and cannot be fetched from Hugging Face "
            f"({type(error).__name__}). {remedy}"
        ) from None
