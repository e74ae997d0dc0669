"""A py123d log's boxes as `Tracks`."""

from __future__ import annotations

from typing import Any, NamedTuple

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


class _Boxes(NamedTuple):
    """n boxes, by track and then by time, with at most one for each."""

    names: Array  # (A,) of the tracks
    track: Array  # (n,)
    times: Array  # (n,) ns
    places: Array  # (n, 6) world x, y, heading, z of the underside, vx and vy; the last two may be NaN
    sizes: Array  # (n, 3)
    labels: Array  # (n,) the dataset's codes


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


def _read_boxes(modality: Modality, rows: slice) -> _Boxes:
    row, shapes = modality.entries("bounding_box_se3", rows)
    columns = [modality.entries(name, rows) for name in ("track_token", "label", "velocity_3d")]
    if not all(np.array_equal(row, its_row) for its_row, _ in columns):
        raise ValueError("its columns have different numbers of boxes")
    (_, tokens), (_, labels), (_, velocities) = columns
    shapes, stamps = vectors(shapes, 10), modality.stamps()[rows]
    poses, sizes = matrices(shapes[:, :7]), checked("a box's size", shapes[:, 7:], float, (None, 3))
    headings, bases = np.arctan2(poses[:, 1, 0], poses[:, 0, 0]), shapes[:, 2] - sizes[:, 2] / 2
    places = np.column_stack([shapes[:, :2], headings, bases, vectors(velocities, 3)[:, :2]])
    names, track = np.unique(np.array(tokens.to_pylist(), str), return_inverse=True)
    order = np.unique(track * len(stamps) + np.searchsorted(stamps, stamps[row]), return_index=True)[1]
    return _Boxes(names, track[order], stamps[row][order], places[order], sizes[order], labels.to_numpy()[order])


def has_own_velocities(drive: Drive) -> bool:
    """For a dataset without velocities, py123d writes nulls, zeros, or the unsmoothed differences between a box's
    neighbours in time, and does not say which."""
    with open_modality(drive.log, BOXES) as modality:
        for rows in _batches(modality):
            _, track, times, places, _, _ = _read_boxes(modality, rows)
            inner = np.flatnonzero(track[2:] == track[:-2]) + 1
            inner = inner[(np.abs(places[inner, 4:]) > 0).any(1)]
            if len(inner):
                moved, seconds = (
                    places[inner + 1, :2] - places[inner - 1, :2],
                    (times[inner + 1] - times[inner - 1]) / 1e9,
                )
                return bool(np.median(np.abs(moved / seconds[:, None] - places[inner, 4:]).max(1)) > 1e-3)
    return False


def read_tracks(drive: Drive, steps: Array, own_velocities: bool) -> Tracks:
    """Over consecutive steps. Frames beyond them are read too, so that two parts of a log agree where they overlap."""
    margin = _BRIDGED + _WINDOW
    frames = drive.frames[(drive.frame_steps >= steps[0] - margin) & (drive.frame_steps <= steps[-1] + margin)]
    with open_modality(drive.log, BOXES) as modality:
        label_class = modality.metadata().box_detection_label_class
        bounds = np.searchsorted(modality.stamps(), [frames[0], frames[-1] + 1]).tolist() if len(frames) else [0]
        boxes = _read_boxes(modality, slice(*bounds))
        count = len(boxes.names)
        if count >= MAX_AGENTS:
            raise InputError(f"{modality.path} has {MAX_AGENTS} tracks or more in one scene, which is over the limit")
        if not own_velocities:
            boxes.places[:, 4:] = np.nan
        at = drive.frame_steps[np.searchsorted(drive.frames, boxes.times)] - steps[0]
        edges = np.searchsorted(boxes.track, np.arange(count + 1))
        values, size = np.full((count, len(steps), 6), np.nan), np.zeros((count, 3))
        for track, (first, end) in enumerate(zip(edges, edges[1:])):
            _resample(at[first:end], boxes.places[first:end], values[track])
            size[track] = np.maximum(np.median(boxes.sizes[first:end], axis=0), 0.01)
        labels = [label_class(int(code)) for code in boxes.labels[edges[:-1]]]
        kind = np.array([kind_of(label) for label in labels], np.int64)
        values[kind >= FIRST_STATIC_KIND, :, 4:] = 0.0
        valid = np.isfinite(values[..., 0])
        kept = valid.any(1) & np.array([label.to_default().name != "EGO" for label in labels], bool)
        return Tracks(values[..., [0, 1, 2, 4, 5]], size, kind, valid, values[..., 3], boxes.names).select(kept)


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
