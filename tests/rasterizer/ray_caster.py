"""The rasterizer's plain twin: each pixel's ray against every box and a level floor, in numpy."""

import numpy as np

NEAR = 0.1


def rotation(axis, angle):
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[i, i], matrix[i, j], matrix[j, i], matrix[j, j] = np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)
    return matrix


def rays_of(camera, pose):
    """The eye (3,), and each pixel's direction (H, W, 3) with a depth of 1, for an ego at x, y and heading."""
    focal = camera.width / 2 / np.tan(camera.fov / 2)
    column, row = np.meshgrid(np.arange(camera.width), np.arange(camera.height))
    x = bent_x = (column - (camera.width - 1) / 2 - camera.offset[0]) / focal
    y = bent_y = (row - (camera.height - 1) / 2 - camera.offset[1]) / focal / camera.aspect
    k1, k2, p1, p2, k3 = np.pad(camera.distortion, (0, 5))[:5]
    for _ in range(100 if camera.distortion else 0):
        r2 = x * x + y * y
        radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
        x, y = (
            (bent_x - 2 * p1 * x * y - p2 * (r2 + 2 * x * x)) / radial,
            (bent_y - p1 * (r2 + 2 * y * y) - 2 * p2 * x * y) / radial,
        )
    ego = rotation(2, pose[2])
    turn = ego @ rotation(2, camera.yaw) @ rotation(1, camera.pitch) @ rotation(0, camera.roll)
    return ego @ (camera.x, camera.y, camera.z) + (*pose[:2], 0.0), np.stack([np.ones_like(x), -x, -y], -1) @ turn.T


def cast(camera, pose, tracks, step):
    """Depth (H, W), the track that is hit or -1, and where the ray meets the floor (H, W, 2)."""
    eye, rays = rays_of(camera, pose)
    with np.errstate(all="ignore"):
        floor = np.where(rays[..., 2] < 0, -eye[2] / rays[..., 2], np.inf)
        depth, owner = np.full(floor.shape, np.inf), np.full(floor.shape, -1)
        for i in np.flatnonzero(tracks.valid[:, step]):
            (x, y, heading), half = tracks.states[i, step, :3], tracks.size[i] / 2
            turn = rotation(2, heading)
            start, along = (eye - (x, y, tracks.z[i, step] + half[2])) @ turn, rays @ turn
            ends = (-half - start) / along, (half - start) / along
            enter, leave = np.minimum(*ends).max(-1), np.maximum(*ends).min(-1)
            hit = np.where(enter >= NEAR, enter, leave)
            nearer = (enter <= leave) & (hit >= NEAR) & (hit < depth)
            depth[nearer], owner[nearer] = hit[nearer], i
        return np.where(owner < 0, floor, depth), owner, eye[:2] + floor[..., None] * rays[..., :2]
