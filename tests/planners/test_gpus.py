"""What a worker's GPU changes. With no GPU at hand, torch's device `meta` stands in for one."""

import os
import sys
from collections import deque
from types import SimpleNamespace

import pytest
import torch

from driving import InputError
from driving.models import policy
from driving.planners import vlm
from driving.planners.adapters import navsim_agent
from driving.planners.loading import load_planner
from driving.support import gpus
from driving.support.pool import run_in_workers
from tests.planners.gpu_handler import ReportsDevice


@pytest.fixture
def with_gpu(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, **gpus.HAS_GPU})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.mark.parametrize("given", [[], ["1"]])
def test_only_a_worker_that_was_given_a_gpu_asks_for_it(monkeypatch, given):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    (message,) = run_in_workers(ReportsDevice, (), deque(["task"]), 1, gpus=given)
    assert message.content == ("cuda" if given else "cpu")


def test_a_gpu_that_torch_cannot_use_is_refused(with_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"torch cannot use it.*drop --gpus"):
        load_planner("learned", {})


def test_our_planners_load_onto_the_gpu_unless_told_otherwise(with_gpu, monkeypatch):
    asked = []
    monkeypatch.setattr(policy, "device_named", lambda name: asked.append(name) or torch.device("cpu"))
    monkeypatch.setattr(vlm, "load_vlm", lambda model, url, device, timeout: asked.append(device))
    for name, arguments in (("learned", {}), ("learned", {"device": "cpu"}), ("vlm", {})):
        load_planner(name, arguments)
    assert asked == ["cuda", "cpu", "cuda"]


class Agent(torch.nn.Module):
    """`compute_trajectory` hands `forward` tensors on the CPU and reads its answer there, as NAVSIM's does."""

    def initialize(self):
        self.layer = torch.nn.Linear(2, 3)

    def get_sensor_config(self):
        return SimpleNamespace(get_sensors_at_iteration=lambda frame: [])

    def forward(self, features):
        self.seen = features["status"].device.type, features["images"][0].device.type
        return {"trajectory": self.layer(features["status"])}

    def compute_trajectory(self, _):
        with torch.no_grad():
            return self.forward({"status": torch.ones(8, 2), "images": [torch.ones(1)]})["trajectory"].numpy()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_navsim_agent_and_its_features_go_to_the_gpu_and_its_plan_comes_back(monkeypatch, device):
    move = torch.Tensor.to

    def to(tensor, where, *rest):
        return torch.zeros(tensor.shape) if tensor.is_meta and str(where) == "cpu" else move(tensor, where, *rest)

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setitem(sys.modules, "navsim.common.dataclasses", SimpleNamespace())
    monkeypatch.setattr(navsim_agent, "worker_device", lambda: device)
    agent = Agent()
    load_planner(agent, {})
    assert agent.compute_trajectory(None).shape == (8, 3)
    assert agent.layer.weight.device.type == device and agent.seen == (device, device)
