"""Trigger: hazards that set a junction's signals and signs for the ego's passage."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import DT
from driving.scenarios.hazards.director import Director, NoRoomError
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.site import Passage
from driving.scene.crossings import crossings, stop_sign_places
from driving.scene.tracks import SignalState


def _signals_at(director: Director, passage: Passage) -> tuple[list[int], list[int]]:
    """The junction's signals that face the ego, and its others."""
    site = director.site
    here = np.flatnonzero(np.isin(director.signalled, site.junction_lanes(passage)))
    passed = crossings(site.along(passage.enter - 15.0, passage.leave), director._signal_places[here], 2.0)
    headings = director._signal_places[here, 3]
    facing = [any(np.cos(heading - headings[index]) > 0.9 for _, index in passed) for heading in headings]
    return here[facing].tolist(), here[np.logical_not(facing)].tolist()


def hold_green(director: Director, passage: Passage) -> None:
    """The ego gets green and everybody else red, until it has passed."""
    ours, others = _signals_at(director, passage)
    span = passage.enter - 80.0, passage.leave + 10.0
    director.spans["holds"] += [(*span, signal, SignalState.GREEN) for signal in ours]
    director.spans["holds"] += [(*span, signal, SignalState.RED) for signal in others]


def waits_for_a_cycle(director: Director, passage: Passage) -> bool:
    """Whether the ego meets a signal that no hazard sets."""
    held = {signal for _, _, signal, _ in director.spans["holds"]} | set(director.red_until)
    return not held.issuperset(_signals_at(director, passage)[0])


def enter_junction(director: Director, hazard: Hazard, green: bool = True) -> Passage:
    """The junction that a hazard plays in."""
    passage = director.site.next_passage(hazard.arc)
    if passage is None:
        raise NoRoomError("no junction follows its trigger")
    director.window = passage.enter - 100.0, passage.leave + 80.0
    if green:
        hold_green(director, passage)
    return passage


def green_light(director: Director, hazard: Hazard) -> None:
    enter_junction(director, hazard)


def red_light(director: Director, hazard: Hazard) -> None:
    """Red until well after the ego can be at the line."""
    passage = enter_junction(director, hazard, green=False)
    ours, others = _signals_at(director, passage)
    if not ours:
        raise NoRoomError("its junction has no signal")
    seconds = director.timing.red_wait + (passage.enter - director.start) / (0.7 * director.site.speed(passage.enter))
    director.waits += director.timing.red_wait
    director.red_until.update(dict.fromkeys(ours, int(seconds / DT)))
    director.spans["holds"] += [
        (passage.enter - 80.0, passage.leave + 10.0, other, SignalState.RED) for other in others
    ]


def stop_sign(director: Director, hazard: Hazard) -> None:
    """CARLA places some signs that its map files lack, so one is added if need be."""
    passage = enter_junction(director, hazard)
    director.waits += 5.0
    approach = director.site.along(passage.enter - 20.0, passage.enter + 5.0)
    if not crossings(approach, *stop_sign_places(director.site.road_map)):
        director.stop_signs.append(passage.enter - 1.0)


def plain(director: Director, hazard: Hazard) -> None:
    """The route and the background traffic are the whole task."""
