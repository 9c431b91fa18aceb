"""Each method as a plain PyTorch loop, on networks of the same shapes as ours.

It has the advantage throughout: its batch is already on the device, and it neither augments, warps
nor logs. Run by device_check.py, it prints the time and the operations of a step as JSON.
"""

import functools
import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.flop_counter import FlopCounterMode

Task = tuple[list[nn.Module], Callable[[Tensor], list[Tensor]]]  # a loss for each network


def block(inputs: int, outputs: int, kernel: int, stride: int = 1, slope: float = 0) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(slope) if slope else nn.ReLU())


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            block(inputs, outputs, 3, stride), block(outputs, outputs, 3)[:2]
        )
        self.shortcut = block(inputs, outputs, 1, stride)[:2] if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x))


def classifier(model: str, classes: int) -> nn.Module:
    if model == "convnet4":
        widths = [32, 64, 128, 256]
        layers = [block(3, 32, 3), *(block(w, 2 * w, 3, 2) for w in widths[:-1])]
    else:  # resnet18 with the small stem
        widths = [64, 128, 256, 512]
        layers = [block(3, 64, 3), Residual(64, 64, 1), Residual(64, 64, 1)]
        for w in widths[:-1]:
            layers += [Residual(w, 2 * w, 2), Residual(2 * w, 2 * w, 1)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    return nn.Sequential(*layers, *head)


def classification(model: str, classes: int, side: int, views: int) -> Task:
    network = classifier(model, classes)

    def losses(x: Tensor) -> list[Tensor]:
        x = torch.cat([x[..., :side, :side]] * views)
        labels = torch.arange(len(x), device=x.device) % classes
        return [functional.cross_entropy(network(x), labels)]

    return [network], losses


def autoencoder() -> Task:
    layers = [block(3, 32, 3, 1, 0.2), *(block(w, 2 * w, 2, 2, 0.2) for w in (32, 64, 128, 256))]
    for w in (256, 128, 64, 32):
        layers += [nn.Upsample(scale_factor=2, mode="bilinear"), block(2 * w, w, 3, 1, 0.2)]
    network = nn.Sequential(*layers, nn.Conv2d(32, 3, 3, padding=1), nn.Tanh())
    return [network], lambda x: [30 * functional.mse_loss(network(x), x)]


def lci(model: str, side: int, patch: int, width: float) -> Task:
    c, f, d = classifier(model, 6), round(48 * width), round(64 * width)
    inpainter = nn.Sequential(nn.Conv2d(3, f, 3, padding=1), nn.LeakyReLU(0.1))
    inpainter.extend(block(w, 2 * w, 4, 2, 0.1) for w in (f, 2 * f, 4 * f))
    for w in (4 * f, 2 * f, f):
        up = nn.ConvTranspose2d(2 * w, w, 4, 2, 1, bias=False)
        inpainter.extend([up, nn.BatchNorm2d(w), nn.LeakyReLU(0.1)])
    inpainter.extend([nn.ConvTranspose2d(f, 3, 3, padding=1), nn.Tanh()])
    critic = nn.Sequential()
    for shape in [
        (6, d, 3, 1),
        (d, d, 4, 2),
        (d, 2 * d, 3, 1),
        (2 * d, 2 * d, 4, 2),
        (2 * d, 4 * d, 3, 1),
    ]:
        critic.extend([spectral_norm(nn.Conv2d(*shape, padding=1)), nn.LeakyReLU(0.1)])
    critic.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), spectral_norm(nn.Linear(4 * d, 1))])

    def losses(x: Tensor) -> list[Tensor]:
        x = x[..., :side, :side]
        p = x[..., :patch, :patch]
        copied, filled = inpainter(torch.cat([p, torch.randn_like(p)])).chunk(2)
        x_ae, x_lci = (
            x + functional.pad(out - p, (0, side - patch) * 2) for out in (copied, filled)
        )
        images = torch.cat([x_ae, x_lci, *(x_ae.rot90(k, (2, 3)) for k in (1, 2, 3)), x])
        labels = torch.arange(len(images), device=x.device) // len(x)
        loss_c = functional.cross_entropy(c(images), labels)
        real, fake = (critic(torch.cat(patches.chunk(2), dim=1)) for patches in (p, filled))
        errors = functional.mse_loss(filled, p) + functional.mse_loss(copied, p)
        loss_d = functional.relu(1 - real).mean() + functional.relu(1 + fake).mean()
        return [loss_c, -fake.mean() + 50 * errors - loss_c, loss_d]

    return [c, inpainter, critic], losses


def generator(width: float) -> nn.Module:
    w = round(64 * width)
    layers = [nn.ConvTranspose2d(128, 8 * w, 4, bias=False), nn.BatchNorm2d(8 * w), nn.ReLU()]
    for c in (4 * w, 2 * w, w):
        layers += [nn.ConvTranspose2d(2 * c, c, 4, 2, 1, bias=False), nn.BatchNorm2d(c), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(w, 3, 3, padding=1), nn.Tanh())


def gan(width: float, noise_width: float | None) -> Task:
    w, g = round(64 * width), generator(width)
    d = nn.Sequential(nn.Conv2d(3, w, 3, padding=1), nn.LeakyReLU(0.2))
    d.extend([*(block(c, 2 * c, 4, 2, 0.2) for c in (w, 2 * w, 4 * w)), nn.Conv2d(8 * w, 1, 4)])
    noise = [generator(noise_width)] if noise_width else []

    def losses(x: Tensor) -> list[Tensor]:
        """Both phases, from the same weights; the work is that of taking turns."""
        z, z_again = torch.randn(2, len(x), 128, 1, 1, device=x.device)
        with torch.no_grad():
            fakes, noise_again = g(z), [2 * n(z_again) for n in noise]
        epsilon = [2 * n(z) for n in noise]

        def scores(images: Tensor, added: list[Tensor]) -> Tensor:
            return d(torch.cat([*(images + e for e in added), images]))

        terms = functional.relu(1 - scores(x, epsilon)) + functional.relu(
            1 + scores(fakes, epsilon)
        )
        for_noise = [e.square().mean() - terms[: len(x)].mean() / 2 for e in epsilon]
        return [terms.mean(), *for_noise, -scores(g(z_again), noise_again).mean()]

    return [d, *noise, g], losses


def spot_artifacts(model: str, width: float, units: int) -> Task:
    """On a convnet4 autoencoder."""
    widths = [round(c * width) for c in (256, 128, 64, 32)]
    encoder = nn.Sequential(
        block(3, widths[-1], 3), *(block(w, 2 * w, 3, 2) for w in widths[:0:-1])
    )
    ups = [
        nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), block(2 * w, w, 3, 1, 0.2))
        for w in widths[1:]
    ]
    decoder = nn.Sequential(*ups, nn.Sequential(nn.Conv2d(widths[-1], 3, 3, padding=1), nn.Tanh()))
    frozen = nn.ModuleList([encoder, decoder]).requires_grad_(False).eval()
    repairs = nn.ModuleList(
        nn.Sequential(block(w + 1, w, 3, 1, 0.2), nn.Conv2d(w, w, 3, padding=1)) for w in widths
    )
    backbone, last = classifier(model, 1)[:-3], 256 if model == "convnet4" else 512
    mask_head = nn.Conv2d(last, 1, 3, padding=1)
    # The dense layer's bias stands in for the offset of our batch norm, which has no scale.
    hidden = nn.Flatten(), nn.Linear(16 * last, units), nn.BatchNorm1d(units, affine=False)
    verdict = nn.Sequential(*hidden, nn.ReLU(), nn.Dropout(), nn.Linear(units, 2))

    def losses(x: Tensor) -> list[Tensor]:
        h = code = frozen.to(x.device)[0](x)
        kept = (torch.rand_like(code[:, :1]) < 0.3).to(code.dtype)
        for repair, stage in zip(repairs, decoder, strict=True):
            m = functional.interpolate(kept, h.shape[2:])
            h = stage(h + (1 - m) * repair(torch.cat([h, m], dim=1)))
        maps = backbone(torch.cat([decoder(code), h]))
        logits, y = verdict(maps), torch.arange(len(maps), device=x.device) // len(x)
        masks = torch.cat([torch.ones_like(kept), kept])
        located = functional.binary_cross_entropy_with_logits(mask_head(maps), masks)
        error = functional.mse_loss(h * m, x * m)
        spotted, fooled = (functional.cross_entropy(logits, labels) for labels in (1 - y, y))
        return [spotted + 0.1 * located, fooled + 30 * error]

    return [nn.ModuleList([backbone, mask_head, verdict]), repairs], losses


def video(clips: int, frames: int, side: int, outputs: int) -> Task:
    """motion4, on `clips` for each example."""
    layers, sizes = [], [4, 16, 32, 64, 128]
    for before, after in itertools.pairwise(sizes):
        conv = nn.Conv3d(before, after, 3, (1 if before == 4 else 2, 2, 2), 1, bias=False)
        layers += [conv, nn.BatchNorm3d(after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(128, outputs))

    @functools.cache
    def batch_like(x: Tensor) -> Tensor:
        shape = clips * len(x), 4, frames, side, side
        return torch.randn(shape, device=x.device).to(memory_format=torch.channels_last_3d)

    def losses(x: Tensor) -> list[Tensor]:
        logits = network(batch_like(x))
        return [
            functional.cross_entropy(logits, torch.arange(len(logits), device=x.device) % outputs)
        ]

    return [network], losses


def mlp(*units: int) -> nn.Module:
    layers = []
    for before, after in itertools.pairwise(units):
        layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers[:-2])


def joint_embedding(
    method: str, model: str, views: int, side: int, projector: list[int], head: list[int]
) -> Task:
    """`head` has the units of BYOL's predictor or DINO's prototypes. No teacher is updated."""
    *backbone, last = classifier(model, 1)
    encoder = nn.Sequential(*backbone, mlp(last.in_features, *projector))
    top = mlp(projector[-1], *head)

    def losses(x: Tensor) -> list[Tensor]:
        partners = torch.arange(views * len(x), device=x.device).roll(len(x))
        x = torch.cat([x[..., :side, :side]] * views)
        z = encoder(x)
        if method == "SimCLR":
            z = functional.normalize(z)
            return [functional.cross_entropy(z @ z.T / 0.2, partners)]
        if method == "VICReg":
            centred = (z - z.mean(0)).unflatten(0, (views, -1))
            spread = functional.relu(1 - z.std(0)).mean() + (centred @ centred.mT).square().mean()
            return [functional.mse_loss(z, z[partners]) + spread]
        with torch.no_grad():
            target = encoder(x)[partners]
            target = top(target).softmax(1) if method == "DINO" else target
        if method == "DINO":
            return [functional.cross_entropy(top(z), target)]
        return [-functional.cosine_similarity(top(z), target).mean()]

    return [nn.ModuleList([encoder, top])], losses


def metric(model: str, hidden: bool, dimensions: int, k: int, grid: int) -> Task:
    *backbone, _, flatten, last = classifier(model, 1)
    head = mlp(grid**2 * last.in_features, *[1024] * hidden, dimensions)
    network = nn.Sequential(*backbone, nn.AdaptiveAvgPool2d(grid), flatten, head)

    def losses(x: Tensor) -> list[Tensor]:
        identities, emb = torch.arange(len(x), device=x.device) // k, network(x).float()
        d, same = torch.cdist(emb, emb), identities[:, None] == identities
        hardest = (d * same).amax(1) - d.masked_fill(same, torch.inf).amin(1)
        return [functional.softplus(hardest).mean()]

    return [network], losses


def bilevel(model: str, classes: int, groups: int) -> Task:
    network = classifier(model, classes)
    weights = list(network.parameters())

    def gradient(x: Tensor) -> Tensor:
        loss = functional.cross_entropy(network(x), torch.arange(len(x), device=x.device) % classes)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

    def losses(x: Tensor) -> list[Tensor]:
        """A linear function, whose gradient is the weighted one."""
        held_out, *others = map(gradient, x.chunk(groups))
        w = [held_out @ g / (g @ g + 0.01) for g in others]
        total = sum(own * g for own, g in zip(w, others, strict=True)) / sum(map(torch.abs, w))
        return [(torch.cat([own.flatten() for own in weights]) * total).sum()]

    return [network], losses


def wsci(features: int, classes: int) -> Task:
    hidden = (features + classes) // 2
    encoder, decoder = (
        nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
        for inputs, outputs in ((features, 2 * classes), (classes, features))
    )

    def losses(x: Tensor) -> list[Tensor]:
        mu, v = encoder(x := x[:, 0].flatten(1)[:, :features]).chunk(2, dim=1)
        z = mu + (v / 2).exp() * torch.randn_like(mu)
        ell = -(x - decoder(z)).square().sum(1) / 2
        labels = torch.arange(len(x), device=x.device) % classes
        entropies = functional.cross_entropy(z, labels, reduction="none")
        return [(((ell - ell.max()) / 100).exp() * entropies - 1e-3 * ell).sum()]

    return [nn.ModuleList([encoder, decoder])], losses


def posefix(size: list[int], width: float, filters: int, joints: int = 17) -> Task:
    """On resnet18, with skips. It neither makes errors nor draws heat maps."""
    widths = [round(c * width) for c in (64, 128, 256, 512)]
    stem = block(3 + joints, widths[0], 7, 2), nn.MaxPool2d(3, 2, 1)
    stages = nn.ModuleList(
        [nn.Sequential(*stem, *(Residual(widths[0], widths[0], 1) for _ in "ab"))]
    )
    stages.extend(
        nn.Sequential(Residual(w, 2 * w, 2), Residual(2 * w, 2 * w, 1)) for w in widths[:-1]
    )
    ups = nn.ModuleList(
        nn.Sequential(
            nn.ConvTranspose2d(w, filters, 4, 2, 1, bias=False), nn.BatchNorm2d(filters), nn.ReLU()
        )
        for w in (widths[-1], filters, filters)
    )
    skips = nn.ModuleList(block(w, filters, 1) for w in widths[-2::-1])
    last = nn.Conv2d(filters, joints, 1, bias=False)

    @functools.cache
    def batch_like(x: Tensor) -> Tensor:
        return torch.randn(len(x), 3 + joints, *size, device=x.device).to(
            memory_format=torch.channels_last
        )

    def losses(x: Tensor) -> list[Tensor]:
        maps = list(itertools.accumulate(stages, lambda h, stage: stage(h), initial=batch_like(x)))
        h = maps.pop()
        for up, skip in zip(ups, skips, strict=True):
            h = up(h) + skip(maps.pop())
        log_q = last(h).flatten(2).log_softmax(2)
        return [
            (log_q.exp() * torch.arange(log_q.shape[2], device=x.device)).mean()
            - log_q[..., 0].mean()
        ]

    return [nn.ModuleList([stages, ups, skips, last])], losses


def transformer(channels: int, depth: int) -> nn.Module:
    """In the proportions of vit4, which has no biases for queries, keys and values."""
    options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
    blocks = [
        nn.TransformerEncoderLayer(channels, channels // 32, 2 * channels, **options)
        for _ in range(depth)
    ]
    for block in blocks:
        block.self_attn.in_proj_bias = None
    return nn.Sequential(*blocks, nn.LayerNorm(channels))


def mae(patch: int, visible: int) -> Task:
    embed, token = nn.Conv2d(3, 128, patch, patch), nn.Embedding(1, 64)
    encoder = nn.Sequential(transformer(128, 4), nn.Linear(128, 64))
    decoder = nn.Sequential(transformer(64, 1), nn.Linear(64, 3 * patch**2))

    def losses(x: Tensor) -> list[Tensor]:
        tokens = embed(x).flatten(2).mT
        hidden = token.weight.expand(len(x), tokens.shape[1] - visible, -1)
        painted = decoder(torch.cat([encoder(tokens[:, :visible]), hidden], dim=1))
        target = functional.unfold(x, patch, stride=patch).mT
        return [functional.mse_loss(painted[:, visible:], target[:, visible:])]

    return [nn.ModuleList([embed, token, encoder, decoder])], losses


def measure(spec: dict[str, Any]) -> dict[str, float]:
    device = spec["device"]
    networks, losses_of = globals()[spec["task"]](**spec["arguments"])
    torch.backends.cudnn.benchmark = True
    layout = torch.channels_last_3d if spec["task"] == "video" else torch.channels_last
    networks = [network.to(device, memory_format=layout) for network in networks]
    optimizers = [torch.optim.Adam(network.parameters(), 1e-4) for network in networks]
    x = torch.randn(spec["batch_size"], 3, spec["side"], spec["side"])
    x = x.to(device, memory_format=torch.channels_last)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=spec["bfloat16"]):
            losses = losses_of(x)
        for network, optimizer, loss in zip(networks, optimizers, losses, strict=True):
            optimizer.zero_grad()
            loss.backward(inputs=list(network.parameters()), retain_graph=len(losses) > 1)
        for optimizer in optimizers:
            optimizer.step()

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    with FlopCounterMode(display=False) as counter:
        step()
    seconds_for(3)
    steps = max(3, round(3 * spec["seconds"] / seconds_for(3)))
    return {
        "step_seconds": seconds_for(steps) / steps,
        "flop": counter.get_total_flops(),
        "parameters": sum(p.numel() for network in networks for p in network.parameters()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(json.loads(sys.argv[1]))))
