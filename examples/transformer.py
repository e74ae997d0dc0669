"""A small PlanTF-like transformer over agents' history and lanes, as a network for `driving train`.

driving train il LOGS --subset train --network examples/transformer.py:Transformer --network-arg width=48 --out il
driving train grpo LOGS --subset train --init il --out grpo
driving train ppo LOGS --subset train --init il --out ppo
driving bench LOGS --subset val --planner grpo
"""

import torch
from torch import nn

import driving

AGENT_UNITS = (20, 10, 1, 1, 8, 8, 4, 2, 2)  # x, y, cos, sin, vx, vy, length, width, kind
LANE_UNITS = (30, 15, 1, 1, 4, 14, 2, 1, 1, 2)  # x, y, cos, sin, width, limit, signal, on route, in junction, kind
EGO_UNITS = (8, 2, 0.2, 0.3, 14, 1, 1, 0.3)


def mlp(inputs, width, outputs):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


class Transformer(nn.Module):
    def __init__(self, width=64, layers=2, dropout=0.1, modes=4, history=10, agents=12, lanes=32):
        super().__init__()
        self.observation = driving.ObservationSpec(
            history=history, agents=agents, lanes=lanes, lane_points=6, radius=90
        )
        self.ego = mlp(len(EGO_UNITS) + 15, width, width)
        self.agents = mlp(history * len(AGENT_UNITS), width, width)
        self.lanes = mlp(6 * len(LANE_UNITS), width, width)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, nn.LayerNorm(width), enable_nested_tensor=False)
        self.plans, self.scores = mlp(width, width, modes * 8 * 2), mlp(width, width, modes)
        self.control, self.value = mlp(width, width, 2), mlp(width, width, 1)

    def forward(self, inputs):
        ego, agents, lanes = inputs["ego"], inputs["agent_history"], inputs["lanes"]
        bearings = torch.atan2(inputs["route"][:, 1:, 1], inputs["route"][:, 1:, 0])  # of the route, 5 to 75 m ahead
        tokens = [
            self.ego(torch.cat([ego / ego.new_tensor(EGO_UNITS), bearings / 0.2], 1))[:, None],
            self.agents((agents / ego.new_tensor(AGENT_UNITS)).flatten(2)),
            self.lanes((lanes / ego.new_tensor(LANE_UNITS)).flatten(2)),
        ]
        present = [ego.new_ones(len(ego), 1).bool(), inputs["agent_history_mask"].any(2), inputs["lanes_mask"].any(2)]
        state = self.encoder(torch.cat(tokens, 1), src_key_padding_mask=~torch.cat(present, 1))[:, 0]

        # A plan is decoded as an acceleration and a curvature for each half second, so that a car can drive it.
        acceleration, curvature = self.plans(state).unflatten(1, (-1, 8, 2)).unbind(3)
        distances = 0.5 * (ego[:, :1, None] + 0.5 * acceleration.cumsum(2)).clamp(min=0)
        turns = (0.02 * curvature + bearings[:, 1, None, None] / 5) * distances  # on top of pure pursuit
        headings = turns.cumsum(2)
        x, y = ((distances * along(headings - turns / 2)).cumsum(2) for along in (torch.cos, torch.sin))
        push, steer = self.control(state).unbind(1)
        return {
            "plans": torch.stack([x, y, headings], 3),
            "scores": self.scores(state),
            "control": torch.stack([push, ego[:, 2] + 0.02 * steer], 1),
            "value": self.value(state)[:, 0],
        }
