"""Runs in a child process, because CARLA's client can abort the one that it is in."""

import driving.envs

OPEN = []  # the client sometimes aborts as it closes a camera


def two_episodes(folder, port):
    options = {"maps": folder, "simulator": "carla", "host": "127.0.0.1", "port": port, "observation": "camera"}
    endings = []
    with driving.envs.DriveEnv(folder / "short.xml", **options) as env:
        for _ in range(2):
            env.reset()
            total, terminated, truncated = 0.0, False, False
            while not (terminated or truncated):
                seen, reward, terminated, truncated, _ = env.step([0.6, 0.0])
                total += reward
            endings.append((total, truncated, seen["front"].shape))
    return endings


def semantic_steps(folder, port, semantic):
    options = {"maps": folder, "simulator": "carla", "host": "127.0.0.1", "port": port, "weights": {"vlm_rl": 1}}
    OPEN.append(env := driving.envs.DriveEnv(folder / "short.xml", semantic=semantic, **options))
    env.reset()
    info = [env.step([1.0, 0.0])[-1] for _ in range(10)][-1]
    if "view" not in semantic:
        env.close()
    return info


def dreamer_steps(folder, port):
    options = {"maps": folder, "simulator": "carla", "host": "127.0.0.1", "port": port, "progress": False}
    settings, points = {"evaluations": 0, "length": 2, "batch_size": 4, "horizon": 2}, []
    done = driving.train(
        "dreamer",
        folder / "short.xml",
        out=folder / "run",
        steps=400,
        settings=settings,
        callback=points.append,
        **options,
    )
    return points, done["stopped"]
