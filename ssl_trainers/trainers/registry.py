"""The registry of methods. Every method that is listed here passes the conformance suite."""

from typing import Any

from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.distill.distill import Distill
from ssl_trainers.trainers.gan.dfgan import DFGAN
from ssl_trainers.trainers.gan.gan import GAN
from ssl_trainers.trainers.gan.projected import ProjectedGAN
from ssl_trainers.trainers.joint_embedding.barlow import Barlow
from ssl_trainers.trainers.joint_embedding.byol import BYOL
from ssl_trainers.trainers.joint_embedding.dino import DINO
from ssl_trainers.trainers.joint_embedding.moco import MoCo
from ssl_trainers.trainers.joint_embedding.simclr import SimCLR
from ssl_trainers.trainers.joint_embedding.simsiam import SimSiam
from ssl_trainers.trainers.joint_embedding.swav import SwAV
from ssl_trainers.trainers.joint_embedding.vicreg import VICReg
from ssl_trainers.trainers.metric.metric import Metric
from ssl_trainers.trainers.posefix.posefix import PoseFix
from ssl_trainers.trainers.pretext.autoencoder import Autoencoder
from ssl_trainers.trainers.pretext.ijepa import IJEPA
from ssl_trainers.trainers.pretext.lci import LCI
from ssl_trainers.trainers.pretext.mae import MAE
from ssl_trainers.trainers.pretext.rotation import Rotation
from ssl_trainers.trainers.pretext.spot_artifacts import SpotArtifacts
from ssl_trainers.trainers.supervised.bilevel import Bilevel
from ssl_trainers.trainers.supervised.fitted import Fitted, FittedSegmenter
from ssl_trainers.trainers.supervised.linear_probe import LinearProbe
from ssl_trainers.trainers.supervised.probe import ImageProbe
from ssl_trainers.trainers.supervised.supervised import Supervised
from ssl_trainers.trainers.supervised.wsci import WSCI
from ssl_trainers.trainers.video.probe import VideoProbe
from ssl_trainers.trainers.video.speed import VideoSpeed
from ssl_trainers.trainers.video.supervised import VideoSupervised
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_plug_in

Method = type[Trainer[Any]]

METHODS: dict[str, Method] = {
    "autoencoder": Autoencoder,
    "rotation": Rotation,
    "lci": LCI,
    "spot-artifacts": SpotArtifacts,
    "supervised": Supervised,
    "gan": GAN,
    "dfgan": DFGAN,
    "projected-gan": ProjectedGAN,
    "video-speed": VideoSpeed,
    "video-supervised": VideoSupervised,
    "simclr": SimCLR,
    "byol": BYOL,
    "vicreg": VICReg,
    "dino": DINO,
    "barlow": Barlow,
    "simsiam": SimSiam,
    "moco": MoCo,
    "swav": SwAV,
    "mae": MAE,
    "ijepa": IJEPA,
    "metric": Metric,
    "bilevel": Bilevel,
    "wsci": WSCI,
    "posefix": PoseFix,
    "distill": Distill,
}
# Runs that `transfer` starts, and classes passed from Python, which may have no import path.
_unlisted: dict[str, Method] = {"linear-probe": LinearProbe}
# Runs that are written whole and are never trained, each with the command that writes it.
FITTED: dict[str, tuple[Method, str]] = {
    "fit": (Fitted, "fit"),
    "pixel-fit": (FittedSegmenter, "fit"),
    "pixel-probe": (FittedSegmenter, "transfer"),
    "probe": (ImageProbe, "transfer"),
    "video-probe": (VideoProbe, "transfer"),
    "augmented-probe": (LinearProbe, "transfer"),
}


def stored_method(name: str) -> Method:
    """Return the class of a stored run, for reading it."""
    return FITTED[name][0] if name in FITTED else find_method(name)[1]


def find_method(method: str | Method) -> tuple[str, Method]:
    """Return the name under which runs store the method, and its class."""
    if not isinstance(method, str):
        if not (isinstance(method, type) and issubclass(method, Trainer)):
            raise UserError(f"{method!r} is neither a method's name nor a subclass of Trainer.")
        path = f"{method.__module__}.{method.__qualname__}"
        name = next((name for name, listed in METHODS.items() if listed is method), path)
        _unlisted[name] = method
        return name, method
    if method in FITTED:
        command = FITTED[method][1]
        raise UserError(
            f"A run of {method} is fitted by '{command}', and cannot be trained or resumed. Repeat "
            f"'{command}' with the settings that you want."
        )
    if found := METHODS.get(method) or _unlisted.get(method):
        return method, found
    if "." not in method.strip("."):
        raise UserError(
            f"Unknown method '{method}'. Choose from {', '.join(METHODS)}, "
            "or give the dotted path of a Trainer class."
        )
    imported = import_plug_in(method, "The method")
    if not (isinstance(imported, type) and issubclass(imported, Trainer)):
        raise UserError(f"{method} is not a subclass of ssl_trainers.Trainer.")
    return method, imported
