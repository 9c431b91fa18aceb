"""LCI as its authors trained it on STL-10 (96 px), with their probes on conv1 to conv5.

    python experiments/lci_paper.py UNLABELLED TRAIN_DATA TEST_DATA OUT

It needs a GPU, and has not been run to its end: there is no figure to expect yet.
"""

from _base import pretrain_and_probe_layers

pretrain_and_probe_layers(
    "lci", __doc__, towers=1, inpainter_width=1, inpainter_rate=2e-4, discriminator_rate=8e-4
)
