"""Your own diffusion model, pretrained in your own loop, and tuned by GRPO on the official PDMS.

    python examples/own_diffusion.py METRIC_CACHE OUT [STEPS]

METRIC_CACHE is NAVSIM's, or any SCENES. The model needs only `sample` and `log_prob`. This prints its PDMS before and
after, on the scenes that it was tuned on. OUT is then a PLANNER, for `driving bench OTHERS --mode one-shot`.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import driving

LEVELS, LAST = (2.0, 1.0, 0.5), 0.2  # the noise before each step, and after the last
TIMES = 0.5 * torch.arange(1, 9)


class Diffusion(nn.Module):
    """It denoises four numbers: an acceleration and its change, and an offset from the route and its change."""

    def __init__(self, width=128):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(8 + 8 * 10 + 16 * 2, width), nn.ReLU())
        self.denoiser = nn.Sequential(nn.Linear(width + 5, width), nn.ReLU(), nn.Linear(width, 4))

    def clean(self, inputs, noisy, level):
        """(B, n, 4) from noisy numbers of that shape."""
        seen = torch.cat([inputs["ego"], inputs["agents"][:, :8].flatten(1), inputs["route"].flatten(1)], dim=1)
        state = self.encoder((seen / 3).asinh() / 2)[:, None].expand(-1, noisy.shape[1], -1)
        return self.denoiser(torch.cat([state, noisy / (1 + level), torch.full_like(noisy[..., :1], level)], dim=2))

    def sample(self, inputs, n, generator):
        noise = torch.randn(len(inputs["ego"]), n, len(LEVELS) + 1, 4, generator=generator, device=inputs["ego"].device)
        chain = [LEVELS[0] * noise[:, :, 0]]
        for step, (level, after) in enumerate(zip(LEVELS, (*LEVELS[1:], LAST))):
            chain.append(self.clean(inputs, chain[-1], level) + after * noise[:, :, step + 1])
        trace = torch.stack(chain, dim=2).detach()
        return to_plans(chain[-1], inputs["ego"], inputs["route"]), trace, self.log_prob(inputs, trace)

    def log_prob(self, inputs, trace):
        """Each denoising step is a Gaussian action, and a plan's log-probability is their sum."""
        total = 0.0
        for step, (level, after) in enumerate(zip(LEVELS, (*LEVELS[1:], LAST))):
            mean = self.clean(inputs, trace[:, :, step], level)
            total = total + torch.distributions.Normal(mean, after).log_prob(trace[:, :, step + 1]).sum(2)
        return total


def to_plans(numbers, ego, route):
    """Poses (B, n, 8, 3) along the route, from numbers (B, n, 4)."""
    times, rows = TIMES.to(ego.device), torch.arange(len(route))[:, None, None]
    pushes, aims = (numbers[..., at, None] + numbers[..., at + 1, None] * (times / 2 - 1) for at in (0, 2))
    along = (0.1 * (ego[:, None, :1] + pushes.cumsum(2) - pushes / 2).clamp(min=0.0).cumsum(2)).clamp(max=14.99)
    piece = along.long()  # of the route, each 5 m long
    step = route[rows, piece + 1] - route[rows, piece]
    heading, left = (
        torch.atan2(step[..., 1], step[..., 0]),
        torch.lerp(ego[:, None, 6:7], aims, (along / 4).clamp(max=1)),
    )
    xy = route[rows, piece] + (along - piece)[..., None] * step
    return torch.cat([xy + left[..., None] * torch.stack([-heading.sin(), heading.cos()], 3), heading[..., None]], 3)


def pretrain(model, scenes):
    """Yours would imitate logged drives. A NAVSIM 1 cache has none, so this learns varied plans along the route."""
    scorer, optimiser = driving.Scorer(scenes), torch.optim.Adam(model.parameters(), 2e-3)
    features = driving.VectorSimulator([scorer.scene(token) for token in scorer.ids[:500]], record=False).features
    inputs = {name: torch.tensor(part) for name, part in features._asdict().items()}
    for level in LEVELS * 100:
        target = torch.tensor([1.0, 0.5, 0.5, 0.3]) * torch.randn(len(inputs["ego"]), 16, 4)
        optimiser.zero_grad()
        (model.clean(inputs, target + level * torch.randn_like(target), level) - target).square().mean().backward()
        optimiser.step()


def main(scenes, out, steps=4_000_000):
    torch.manual_seed(0)
    model, points = Diffusion(), []
    pretrain(model, scenes)
    with tempfile.TemporaryDirectory() as folder:
        save_file(model.state_dict(), weights := Path(folder, "pretrained.safetensors"))
        options = {"network": Diffusion, "init": weights, "preset": "pdms", "eval_scenes": scenes}
        options["settings"] = {"learning_rate": 1e-3}
        driving.train("grpo", scenes, out=out, steps=int(steps), callback=points.append, **options)
    scores = [point["eval/pdms"] for point in points if "eval/pdms" in point]
    return {"pdms_before": scores[0], "pdms_after": scores[-1]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
