"""Signal cycles. A junction's approaches get green in turn, as CARLA's do, so no two streams cross."""

from __future__ import annotations

import numpy as np

from driving.scenarios.hazards.director import Director
from driving.scene.tracks import Signals, SignalState

_GREEN, _YELLOW, _CLEARING = 100, 30, 20  # steps
LONGEST_CYCLE = 600  # steps, so that no wait counts as being blocked


def signal_cycles(director: Director, history: int, steps: int) -> Signals:
    labels, headings = director.site.junction_of[director.signalled], director._signal_places[:, 3]
    states, clock = np.zeros((len(labels), history + steps + 1), np.int8), np.arange(-history, steps + 1)
    for label in np.unique(labels):
        members, approaches = np.flatnonzero(labels == label), []  # type: ignore[var-annotated]
        phases = []
        for heading in headings[members]:
            phase = next((i for i, known in enumerate(approaches) if np.cos(heading - known) > 0.9), len(approaches))
            approaches += [heading] * (phase == len(approaches))
            phases.append(phase)
        count = max(len(approaches), 2)
        length = min(_GREEN + _YELLOW + _CLEARING, LONGEST_CYCLE // count)
        green = max(length - _YELLOW - _CLEARING, 1)
        cycle = np.full(count * length, SignalState.RED, np.int8)
        cycle[: green + _YELLOW], cycle[:green] = SignalState.YELLOW, SignalState.GREEN
        offset = int(director.rng.integers(len(cycle)))
        for member, phase in zip(members, phases):
            states[member] = cycle[(clock + offset - phase * length) % len(cycle)]
    for signal, step in director.red_until.items():
        states[signal] = np.where(clock < step, SignalState.RED, SignalState.GREEN)
    return Signals(director.signalled, states)
