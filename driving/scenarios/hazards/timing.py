"""All that differs between the versions of the suites. Stored runs pin their scenes' hashes, so a row never changes."""

from __future__ import annotations

from typing import NamedTuple


class Timing(NamedTuple):
    # The share of the speed limit at which a generated route can be driven in time, waits aside. 0: it allows 200 s.
    slowest_pace: float
    # A crosser, and a vehicle that takes the right of way, start so many metres and seconds before they would meet the
    # ego. Metres make them early for a slow ego, and negative seconds late for a fast one.
    crosser_lead: tuple[float, float]
    runner_lead: tuple[float, float]
    # A flow has one more vehicle, which enters when the ego is as long from the meeting as it is.
    timed_vehicle: bool
    insists_above: float  # m/s; a flow does not brake for an ego that enters it faster
    # The share of the ego's speed that a vehicle keeps under after cutting in, and before braking hard; or 0.
    cut_in_pace: float
    leader_pace: float
    red_wait: float  # s that a red light stays red after the ego can be at its line
    turn_steps: int  # after which a vehicle that gives way has the next turn. 0: it may wait for ever.


TIMINGS = {
    1: Timing(
        slowest_pace=0.0,
        crosser_lead=(3.0, -0.3),
        runner_lead=(7.0, -0.7),
        timed_vehicle=False,
        insists_above=3.0,
        cut_in_pace=0.0,
        leader_pace=0.0,
        red_wait=7.0,
        turn_steps=0,
    ),
    2: Timing(
        slowest_pace=0.4,
        crosser_lead=(1.5, -0.1),
        runner_lead=(5.0, -0.3),
        timed_vehicle=True,
        insists_above=0.7,
        cut_in_pace=0.45,
        leader_pace=1.2,
        red_wait=17.0,
        turn_steps=30,
    ),
}
