"""How the agents of some worlds fare under the self-play policy."""

from __future__ import annotations

from driving.models.selfplay_files import SelfPlayPolicy
from driving.simulators.vector.multi_agent.simulator import MultiAgentSimulator
from driving.simulators.vector.multi_agent.stepping import ABSENT, AgentStatus
from driving.support.arrays import Array


def drive_to_the_end(simulator: MultiAgentSimulator, policy: SelfPlayPolicy) -> Array:
    """(B, N) the AgentStatus with which each drive ends, from the worlds' starts."""
    simulator.reset()
    while not simulator.done.all():
        simulator.step_by(policy)
    return simulator.status


def rates(endings: Array) -> dict[str, float]:
    """The shares of agents that reach their goal, collide, leave the road, or run out of time."""
    present = endings[endings != ABSENT]
    return {f"{status.name.lower()}_rate": float((present == status).mean()) for status in list(AgentStatus)[2:]}
