"""Write the fixtures that pin a release. Run it with that release installed, and never again.

python tests/stored/write_release.py tests/stored/release-COMMIT
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np

import ssl_trainers as ssl

TINY = {"width": 0.0625, "batch_size": 8, "steps": 4, "checkpoint_every": 2, "monitor_images": 0}
RUNS = {
    "pretext": ("rotation", {}),
    "gan": ("gan", {"width": 0.02, "latent_size": 4, "score_images": 0}),
    "classifier": ("supervised", {}),
}


class StopHalfWay(ssl.Hook):
    def after_step(self, status):
        if status.step == 2:
            os.kill(os.getpid(), signal.SIGINT)


def exported_outputs(run, images):
    network = keras.saving.load_model(ssl.export(run, "network.keras"))
    latents = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)
    outputs = network.predict(latents if run == "gan" else images.astype(np.float32), verbose=0)
    for file in Path().glob("network.keras*"):
        file.unlink()
    return outputs


def main(folder):
    folder.mkdir()
    os.chdir(folder)
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (12, 4, 4, 3), np.uint8).repeat(4, axis=1).repeat(4, axis=2)
    np.savez_compressed("data.npz", images=images, labels=np.arange(12) % 3)
    for name, (method, settings) in RUNS.items():
        ssl.train(method, "data.npz", name, **TINY | settings)
    with suppress(ssl.Interrupted):
        ssl.train("rotation", "data.npz", "stopped", hooks=[StopHalfWay()], **TINY)
    ssl.embed("pretext", "data.npz", "embedding.h5")
    ssl.predict("classifier", "data.npz", "predictions.csv", all_classes=True)
    ssl.sample("gan", "samples", count=2)
    np.savez("exported.npz", **{name: exported_outputs(name, images) for name in RUNS})
    for run in map(Path, [*RUNS, "stopped"]):
        # What is left must be small, and must not name the folder that it was made in.
        for name in ("tensorboard", "images"):
            shutil.rmtree(run / name)
        for name in ("train.log", ".lock", *(f"checkpoints/step-{n}.safetensors" for n in (0, 1))):
            (run / name).unlink(missing_ok=True)
        config = run / "config.yaml"
        config.write_text(config.read_text().replace(os.getcwd(), "/data"))
    import h5py

    with h5py.File("embedding.h5") as old, h5py.File("moved.h5", "w") as new:
        new.attrs.update({**old.attrs, "data": np.bytes_(b"/data/data.npz")})
        for name in old:
            old.copy(name, new)
    os.replace("moved.h5", "embedding.h5")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
