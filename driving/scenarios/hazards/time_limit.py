"""How long a generated route may take: enough for a careful driver who waits for every light and gap."""

from __future__ import annotations

import math

from driving.geometry.poses import DT
from driving.scenarios.hazards.cycles import LONGEST_CYCLE
from driving.scenarios.hazards.director import Director
from driving.scenarios.hazards.junctions import waits_for_a_cycle

_SETTING_OFF = 10.0  # s, to gather speed and to slow for turns
_GIVING_WAY = 30.0  # s, at a junction without signals
_JAM = 20.0  # s, after which vehicles that block a junction are taken off the road


def time_limit(director: Director, waits: float, most: int) -> int:
    """In steps, once the hazards are placed. `waits` are seconds to add to theirs."""
    site, pace = director.site, director.timing.slowest_pace
    if not pace:
        return most
    end = site.route.goal or site.length
    seconds = _SETTING_OFF + (end - director.start) / (pace * site.speed(director.start)) + director.waits + waits
    for passage in site.passages:
        if director.start < passage.leave and passage.enter < end:
            at_signal = LONGEST_CYCLE * DT if waits_for_a_cycle(director, passage) else _JAM
            seconds += at_signal if len(director.signalled) else _GIVING_WAY
    return min(math.ceil(seconds / DT), most)
