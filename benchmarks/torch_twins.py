"""Which task of torch_reference.py matches a trainer. This side imports no PyTorch."""

from typing import Any

from ssl_trainers.trainers.joint_embedding.base import JointEmbedding

CLASSES = 10


def twin_of(trainer: Any) -> tuple[str, dict[str, Any]]:
    """The task of torch_reference.py that has this trainer's networks."""
    config, model, name = trainer.config, trainer.config.model, type(trainer).__name__
    if name == "Autoencoder":
        return "autoencoder", {}
    if name == "LCI":
        sides = {"side": trainer.geometry.crop, "patch": trainer.geometry.patch}
        return "lci", {"model": model, **sides, "width": trainer.config.inpainter_width}
    if name in ("GAN", "DFGAN"):
        return "gan", {"width": config.width, "noise_width": getattr(config, "noise_width", None)}
    if name == "SpotArtifacts":
        sizes = {"width": config.autoencoder_width, "units": config.head_units}
        return "spot_artifacts", {"model": model, **sizes}
    if name == "MAE":
        return "mae", {"patch": trainer.patch, "visible": trainer.visible}
    if name == "Metric":
        head = {"hidden": config.head.startswith("fc1024"), "dimensions": config.embedding_dim}
        return "metric", {"model": model, **head, "k": config.k, "grid": config.grid}
    if name == "Bilevel":
        return "bilevel", {"model": model, "classes": CLASSES, "groups": config.groups}
    if name == "WSCI":
        return "wsci", {"features": trainer.encoder.input_shape[1], "classes": CLASSES}
    if name == "PoseFix":
        return "posefix", {
            "size": trainer.size,
            "width": config.width,
            "filters": config.head_filters,
        }
    if isinstance(trainer, JointEmbedding):
        head = [config.prototypes] if name == "DINO" else []
        head += [config.predictor_units, config.projector[-1]] if name == "BYOL" else []
        views = {"views": config.views, "side": round(config.view_scale * trainer.data.height)}
        sizes = {"projector": config.projector, "head": head}
        return "joint_embedding", {"method": name, "model": model, **views, **sizes}
    classes = trainer.head.output_shape[-1]
    if name.startswith("Video"):
        clips = len(getattr(config, "kinds", [None]))
        shape = {"frames": config.frames, "side": trainer.side}
        return "video", {"clips": clips, **shape, "outputs": classes}
    views = 4 if name == "Rotation" else 1
    return "classification", {
        "model": model,
        "classes": classes,
        "side": trainer.size[0],
        "views": views,
    }
