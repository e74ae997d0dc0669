"""GRPO in your own loop, with your own module, sampler and checkpoint, and the official PDMS as the reward.

    python examples/own_grpo_loop.py TRAIN_SCENES TEST_SCENES [ITERATIONS] [SEED]

It pretrains by imitation, saves and reloads that checkpoint, tunes it, and scores both on the test scenes.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import driving

TIMES = 0.5 * torch.arange(1, 9)
NOISE = torch.tensor([0.6, 0.25])  # of an action: the acceleration (m/s²), and the offset from the route (m)


class MyPlanner(nn.Module):
    """Chooses an action from the ego's state and the nearest agent ahead."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, ego, agents, route):
        in_lane = (agents[..., 9] > 0) & (agents[..., 0] > 0) & (agents[..., 1].abs() < 2.0)
        gap, lead = torch.where(in_lane, agents[..., 0], 60.0).min(1)
        lead_speed = torch.where(gap < 60.0, agents[torch.arange(len(ego)), lead, 4], ego[:, 0])
        bend = route[:, 4, 1].abs() / 10
        seen = [ego[:, 0] / 8, ego[:, 1] / 2, ego[:, 6], 10 / gap.clamp(min=5), (lead_speed - ego[:, 0]) / 5, bend]
        return self.layers(torch.stack(seen, dim=1))


def to_plans(actions, ego, route):
    """Actions (B, G, 2) as poses (B, G, 8, 3) along the route."""
    speeds = (ego[:, None, :1] + actions[..., :1] * (TIMES - 0.25)).clamp(min=0.0)
    along = (0.5 * speeds.cumsum(-1) / 5.0).clamp(max=14.99)
    rows, piece = torch.arange(len(route))[:, None, None], along.long()
    step = route[rows, piece + 1] - route[rows, piece]
    heading = torch.atan2(step[..., 1], step[..., 0])
    left = torch.lerp(ego[:, None, 6:7], actions[..., 1:], (along / 4.0).clamp(max=1.0))
    xy = route[rows, piece] + (along - piece)[..., None] * step
    return torch.cat([xy + left[..., None] * torch.stack([-heading.sin(), heading.cos()], -1), heading[..., None]], -1)


def load(scenes):
    """The scorer, each one-shot scene's inputs, and where its human was after 4 s."""
    scorer = driving.Scorer(scenes, threads=2)
    moments = [scorer.scene(scene_id) for scene_id in scorer.ids]
    seen = driving.VectorSimulator(moments, record=False).features
    reached = [np.linalg.norm(np.diff(scene.human[:41, :2], axis=0), axis=1).sum() for scene in moments]
    return scorer, [torch.tensor(part) for part in (seen.ego, seen.agents, seen.route)], torch.tensor(reached).float()


def pdms(model, scorer, inputs):
    with torch.no_grad():
        return scorer.score(scorer.ids, to_plans(model(*inputs)[:, None], inputs[0], inputs[2])).total[:, 0]


def pretrain(inputs, reached, path):
    model = MyPlanner()
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    target = torch.stack([(reached - 4.0 * inputs[0][:, 0]) / 8.0, inputs[0][:, 6]], dim=1)
    for _ in range(300):
        optimiser.zero_grad()
        (model(*inputs) - target).abs().mean().backward()
        optimiser.step()
    save_file(model.state_dict(), path)


def tune(model, scorer, inputs, iterations):
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(iterations):
        rows = torch.randint(len(scorer.ids), (64,))
        ego, agents, route = (part[rows] for part in inputs)
        with torch.no_grad():
            old = torch.distributions.Normal(model(ego, agents, route)[:, None].expand(-1, 16, -1), NOISE)
            actions = old.sample()
        rewards = scorer.score([scorer.ids[row] for row in rows], to_plans(actions, ego, route)).total
        advantages = driving.group_advantages(torch.tensor(rewards).float(), floor=0.1)
        for _ in range(2):
            new = torch.distributions.Normal(model(ego, agents, route)[:, None], NOISE)
            loss = driving.dual_clip_loss(new.log_prob(actions).sum(-1), old.log_prob(actions).sum(-1), advantages)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()


def main(train_scenes, test_scenes, iterations=300, seed=0):
    """Each test scene's PDMS, before and after."""
    torch.manual_seed(seed)
    (scorer, inputs, reached), (test_scorer, test_inputs, _) = load(train_scenes), load(test_scenes)
    model = MyPlanner()
    with tempfile.TemporaryDirectory() as folder:
        pretrain(inputs, reached, Path(folder, "mine.safetensors"))
        model.load_state_dict(load_file(Path(folder, "mine.safetensors")))
    before = pdms(model, test_scorer, test_inputs)
    tune(model, scorer, inputs, iterations)
    return test_scorer.ids, before, pdms(model, test_scorer, test_inputs)


if __name__ == "__main__":
    _, before, after = main(*sys.argv[1:3], *map(int, sys.argv[3:]))
    print(json.dumps({"pdms_before": before.mean(), "pdms_after": after.mean()}))
