"""A py123d log's boxes as `Tracks`."""

from __future__ import annotations

from typing import Any

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import DT, wrap_angles
from driving.geometry.savgol import smooth
from driving.logs import av2_sensor
from driving.logs.py123d.drive import Drive
from driving.logs.py123d.layout import BOXES
from driving.logs.py123d.tables import Modality, matrices, open_modality, vectors
from driving.logs.resampling import LONGEST_GAP
from driving.scene.tracks import FIRST_STATIC_KIND, MAX_AGENTS, AgentKind, Tracks
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, UnscorableError

_BRIDGED = LONGEST_GAP / DT + 0.5  # steps
_WINDOW = 9  # steps over which velocities are derived
_SLACK = 1e-3  # steps
_FASTEST = 150.0  # m/s; more is no measurement
_BY_DEFAULT_LABEL = {
    "VEHICLE": AgentKind.VEHICLE,
    "TRAIN": AgentKind.VEHICLE,
    "TWO_WHEELER": AgentKind.BICYCLE,
    "PERSON": AgentKind.PEDESTRIAN,
    "ANIMAL": AgentKind.PEDESTRIAN,
    "TRAFFIC_CONE": AgentKind.CONE,
    "BARRIER": AgentKind.BARRIER,
    "TRAFFIC_SIGN": AgentKind.SIGN,
    "TRAFFIC_LIGHT": AgentKind.SIGN,
}
# A dataset's own label comes first. py123d's default would make a rider a pedestrian, and a pram a static object.
_BY_OWN_LABEL = {**av2_sensor.KINDS, **dict.fromkeys(("RIDER", "PERSONAL_MOBILITY_DEVICE"), AgentKind.BICYCLE)}


def kind_of(label: Any) -> AgentKind:
    """Of one of py123d's `BoxDetectionLabel`."""
    return _BY_OWN_LABEL.get(label.name, _BY_DEFAULT_LABEL.get(label.to_default().name, AgentKind.OBJECT))


def require_boxes(drive: Drive) -> None:
    """Any planner would do well on a road whose traffic was never labelled."""
    if drive.has(BOXES):
        with open_modality(drive.log, BOXES) as boxes:
            if any(len(boxes.entries("label", rows)[1]) for rows in _batches(boxes)):
                return
    raise UnscorableError("no future: the log has no boxes, as in a test split")


def count_tracks(drive: Drive) -> int:
    if not drive.has(BOXES):
        return 0
    with open_modality(drive.log, BOXES) as boxes:
        tokens = (boxes.entries("track_token", rows)[1].unique().to_pylist() for rows in _batches(boxes))
        return len({token for batch in tokens for token in batch})


def _batches(boxes: Modality) -> list[slice]:
    return [slice(first, first + 1000) for first in range(0, len(boxes.table), 1000)]


def read_tracks(drive: Drive, steps: Array) -> Tracks:
    """Over consecutive steps. Frames beyond them are read too, so that two parts of a log agree where they overlap."""
    margin = _BRIDGED + _WINDOW
    frames = drive.frames[(drive.frame_steps >= steps[0] - margin) & (drive.frame_steps <= steps[-1] + margin)]
    with open_modality(drive.log, BOXES) as boxes:
        stamps, labels = boxes.stamps(), boxes.metadata().box_detection_label_class
        rows = slice(*np.searchsorted(stamps, [frames[0], frames[-1] + 1]).tolist()) if len(frames) else slice(0)
        row, shapes = boxes.entries("bounding_box_se3", rows)
        columns = [boxes.entries(name, rows) for name in ("track_token", "label", "velocity_3d")]
        if not all(np.array_equal(row, its_row) for its_row, _ in columns):
            raise ValueError("its columns have different numbers of boxes")
        (_, tokens), (_, codes), (_, velocities) = columns
        shapes, times, codes = vectors(shapes, 10), stamps[rows][row], codes.to_numpy()
        poses, sizes = matrices(shapes[:, :7]), checked("a box's size", shapes[:, 7:], float, (None, 3))
        names, track = np.unique(np.array(tokens.to_pylist(), str), return_inverse=True)
        if len(names) >= MAX_AGENTS:
            raise InputError(f"{boxes.path} has {MAX_AGENTS} tracks or more in one scene, which is over the limit")
        # By track and then by time, with one box for each.
        order = np.unique(track * len(stamps) + np.searchsorted(stamps, times), return_index=True)[1]
        headings, bases = np.arctan2(poses[:, 1, 0], poses[:, 0, 0]), shapes[:, 2] - sizes[:, 2] / 2
        places = np.column_stack([shapes[:, :2], headings, bases, vectors(velocities, 3)[:, :2]])[order]
        track, times, sizes, codes = track[order], times[order], sizes[order], codes[order]
        if not _are_measured(places, track, times):
            places[:, 4:] = np.nan
        at = drive.frame_steps[np.searchsorted(drive.frames, times)]
        edges = np.searchsorted(track, np.arange(len(names) + 1))
        values = np.full((len(names), len(steps), 6), np.nan)
        size, own_labels = np.zeros((len(names), 3)), [labels(int(code)) for code in codes[edges[:-1]]]
        for number, (first, end) in enumerate(zip(edges, edges[1:])):
            _resample(at[first:end] - steps[0], places[first:end], values[number])
            size[number] = np.maximum(np.median(sizes[first:end], axis=0), 0.01)
        kind = np.array([kind_of(label) for label in own_labels], np.int64)
        values[kind >= FIRST_STATIC_KIND, :, 4:] = 0.0
        valid = np.isfinite(values[..., 0])
        kept = valid.any(1) & np.array([label.to_default().name != "EGO" for label in own_labels], bool)
        return Tracks(values[..., [0, 1, 2, 4, 5]], size, kind, valid, values[..., 3], names).select(kept)


def _are_measured(places: Array, track: Array, times: Array) -> bool:
    """Whether the velocities are the dataset's own. For one that has none, py123d writes nulls, zeros, or the
    unsmoothed differences between a box's neighbours in time, and does not say which."""
    inner = np.flatnonzero(track[2:] == track[:-2]) + 1
    inner = inner[(np.abs(places[inner, 4:]) > 0).any(1)]
    differences = (places[inner + 1, :2] - places[inner - 1, :2]) / (times[inner + 1] - times[inner - 1])[:, None] * 1e9
    return len(inner) > 0 and bool(np.median(np.abs(differences - places[inner, 4:]).max(1)) > 1e-3)


def _resample(at: Array, places: Array, out: Array) -> None:
    """Write a track's rows (n, 6) of x, y, heading, z, vx and vy, which are at steps `at`, to the steps of `out`."""
    breaks = np.flatnonzero(np.diff(at) > _BRIDGED) + 1
    for known, values in zip(np.split(at, breaks), np.split(places, breaks)):
        span = np.arange(np.ceil(known[0] - _SLACK), known[-1] + _SLACK).astype(np.int64)
        inside = (span >= 0) & (span < len(out))
        if not inside.any():
            continue
        values = interpolate(span, known, np.column_stack([values[:, :2], np.unwrap(values[:, 2]), values[:, 3:]]))
        derived = smooth(values[:, :2] - values[0, :2], _WINDOW, 2, 1)
        values[:, 4:] = np.where(np.abs(values[:, 4:]) < _FASTEST, values[:, 4:], derived)
        values[:, 2] = wrap_angles(values[:, 2])
        out[span[inside]] = values[inside]
