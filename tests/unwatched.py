from ssl_trainers.core.config.runtime import Runtime


def watch_only_on_request():
    """For a run of a few steps, tracing the feature monitor takes as long as training."""
    Runtime.__init__.__kwdefaults__["monitor_images"] = 0
