"""A dataset's columns. docs/augment.md gives their units and frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, fields
from typing import Any

import numpy as np
import pyarrow as pa

from driving.augment.checks import SCORE_NAMES
from driving.augment.samples import Sample
from driving.augment.settings import Settings
from driving.geometry.poses import DT, to_local
from driving.geometry.vehicle import Vehicle
from driving.scene.observation_spec import ObservationSpec
from driving.scene.perturbation import Perturbation
from driving.scene.polyline_features import polylines_at
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.support.arrays import Array


def tensors(values: Any, dtype: Any = np.float32) -> pa.Array:
    """An array (n, ...) as n nested lists of fixed sizes."""
    values = np.ascontiguousarray(values, dtype)
    column = pa.array(values.reshape(-1))
    for length in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def _records(values: Any, names: Sequence[str], dtype: Any = np.float32) -> pa.Array:
    return pa.StructArray.from_arrays([pa.array(part) for part in np.array(values, dtype).T], names)


def sample_columns(samples: Sequence[Sample], settings: Settings, log_step: int) -> dict[str, pa.Array]:
    """Of samples from one drive. `log_step` is where in its log the source scene's arrays begin."""
    drive, count = samples[0].drive, len(samples)
    steps, histories = np.array([s.step for s in samples]), np.array([s.history for s in samples])
    poses = slice(settings.stride, settings.reach + 1, settings.stride)
    targets = np.array([s.future[poses] for s in samples], np.float32)
    features, controls = drive.sense(steps, histories[:, -1], targets.astype(float), settings.times)
    failures = [s.failure for s in samples]
    scores = _records([s.scores for s in samples], SCORE_NAMES)
    return {
        "driver": pa.array([drive.driver] * count, pa.string()),
        "track": pa.array([drive.track] * count, pa.string()),
        "step": tensors(drive.first + steps, np.int32),
        "time": tensors(np.round(DT * (log_step + drive.first + steps), 1), np.float64),
        "perturbation": _records([s.perturbation for s in samples], Perturbation._fields, np.float64),
        "state": tensors(histories[:, -1], np.float64),
        "vehicle": _records([astuple(drive.scene.vehicle)] * count, [f.name for f in fields(Vehicle)], np.float64),
        "command": tensors(features.ego[:, COMMAND_COLUMN], np.int8),
        **{name: tensors(values) for name, values in features._asdict().items()},
        "ego_history": tensors([_from_last(history) for history in histories]),
        "target": tensors(targets),
        "control": tensors(controls),
        "scores": scores,
        "failure": pa.array([f and f.cause for f in failures], pa.string()),
        "failure_time": pa.array([f and f.time for f in failures], pa.float32()),
        # Of variable length, because older pyarrow cannot read a null among lists of a fixed one.
        "rejected_target": pa.array(
            [f and f.future[poses].tolist() for f in failures], pa.list_(pa.list_(pa.float32()))
        ),
        "rejected_scores": pa.array([f and dict(zip(SCORE_NAMES, f.scores.tolist())) for f in failures], scores.type),
    }


def polyline_columns(samples: Sequence[Sample], spec: ObservationSpec) -> dict[str, pa.Array]:
    """Of samples from one drive."""
    drive, scene, rows = samples[0].drive, samples[0].drive.scene, []
    for sample in samples:
        ego = *sample.history[-1, :3], scene.route.z[drive.route_segments[sample.step]], scene.vehicle.centre_offset
        rows.append(polylines_at(spec, scene.road_map, scene.route, scene.tracks, scene.signals, sample.step, ego))
    return {name: tensors(values, values[0].dtype) for name, values in zip(spec.shapes, zip(*rows))}


def _from_last(history: Array) -> Array:
    return to_local(history, history[-1])
