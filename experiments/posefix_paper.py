"""ResNet-152 at 384x288 on COCO, from tf-slim's ImageNet weights.

    python experiments/posefix_paper.py COCO ESTIMATES.json POSES.json RESNET_V1_152.ckpt OUT

COCO holds annotations, train2017 and val2017. ESTIMATES are for training, and POSES for val2017.
Not reproduced. The authors raise HRNet-W48's AP on val2017 from 76.3 to 77.3.
"""

from _base import arguments

from ssl_trainers import refine, train

coco, estimates, poses, resnet, out = arguments(5, __doc__)

annotations = f"{coco}/annotations/person_keypoints_{{}}2017.json".format
train(
    "posefix",
    annotations("train"),
    f"{out}/run",
    image_root=f"{coco}/train2017",
    estimates=estimates,
    init=resnet,
    model="resnet152",
    width=1,
    resnet_variant="posefix",
    input_scaling="vgg",
    image_size=(384, 288),
    head_filters=256,
    skips=False,
    prior=False,
    gate=False,
    errors="paper",
    crop_around="box",
    epochs=140,
    batch_size=32,
    batch_norm="tower",
    learning_rate=5e-4,
    warmup=0,
    schedule="piecewise",
    lr_decay_epochs=(90, 120),
    weight_decay=1e-5,
    decay_kind="loss",
)
results = refine(
    f"{out}/run", annotations("val"), poses, f"{out}/result.json", image_root=f"{coco}/val2017"
)
print(f"AP {results['before']['AP']:.3f} before, {results['after']['AP']:.3f} after")
