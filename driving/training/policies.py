"""The policy that a run starts from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from driving.models.devices import has_bfloat16, without_cudnn_attention
from driving.models.files import POLICY, SUFFIX
from driving.models.loading import NETWORKS, is_state_dict, load_policy, load_state_dict, make_policy, read_policy
from driving.models.policy import Policy
from driving.models.route.network import RouteNetwork
from driving.models.scorer_names import view_of
from driving.models.trust import trust
from driving.planners.learned import weights_of
from driving.scene.camera import Camera
from driving.support.errors import InputError
from driving.training.common.folder import resumed_config
from driving.training.common.settings import PolicySettings, RolloutSettings
from driving.training.run import Run

S = TypeVar("S", bound=PolicySettings)
R = TypeVar("R", bound=RolloutSettings)


def init_file(run: Run) -> Path | None:
    """The file that --init names."""
    if (init := run.config.model.init) is None:
        return None
    path = Path(init).expanduser()
    found = path.absolute() if path.is_file() and path.suffix.lower() != SUFFIX else weights_of(init)
    if found is None:
        raise InputError(
            f"--init {init} is no checkpoint. Name a training run's folder, a file of weights, or learned."
        )
    return found


def initial_policy(
    run: Run, usual: str = "vector", cameras: Sequence[Camera] = (), arguments: Mapping[str, Any] | None = None
) -> Policy:
    """From --init, --network and --network-arg. `cameras` are for a new camera network.

    `arguments` are those of an algorithm's own network.
    """
    config, model, init = run.config, run.config.model, init_file(run)
    arguments = arguments or model.network_args
    if init is not None and not is_state_dict(init):
        policy = load_policy(init, model.network, arguments, config.resources.device)
    else:
        network = usual if model.network is None else model.network
        if resumed_config(config.output.folder, config.output.overwrite) and (config.output.folder / POLICY).is_file():
            stored = read_policy(config.output.folder / POLICY)[0]  # our defaults may have changed since it began
            if (name := stored.get("network")) in NETWORKS and model.network in (None, name) and not arguments:
                network, arguments = name, stored.get("network_args") or {}
        policy = make_policy(network, arguments, cameras, config.resources.device)
        if init is not None:
            load_state_dict(policy, init)
    if policy.name == "ranked" != usual:
        raise InputError("only `train ranked` can train the network ranked. Use another --init or --network.")
    trust(policy.name, trained=model.network is not None)
    policy.splat, semantics = config.selection.splat, config.reward.semantics
    scored = [view_of(semantics.scorer, semantics.view)] if config.reward.late else []
    if policy.splat and not any(isinstance(view, Camera) for view in (*policy.cameras, *scored)):
        raise InputError("nothing here has a camera, so --splat would do nothing. Use a camera network or scorer.")
    return policy


def set_precision(run: Run, policy: Policy, settings: PolicySettings, pays: bool = False) -> None:
    """`auto` follows the launcher. Otherwise it is bfloat16 where that `pays`, for our networks on a fit device."""
    asked = run.ranks.mixed_precision
    if settings.precision == "auto" and asked not in ("no", "bf16"):
        raise InputError(f"mixed precision {asked} is not supported. Use bf16.")
    automatic = asked == "bf16" or (pays and policy.is_built_in and has_bfloat16(policy.device))
    policy.bfloat16 = automatic if settings.precision == "auto" else settings.precision == "bfloat16"
    if policy.bfloat16 and policy.is_built_in and policy.device.type == "cuda":
        run.stack.enter_context(without_cudnn_attention())


def exploring_policy(run: Run, settings: RolloutSettings, usual_head: str) -> tuple[Policy, Policy | None]:
    """With the head that it is to sample from; and a frozen copy to stay near, if it is pretrained."""
    policy, one_shot = initial_policy(run), run.config.reward.one_shot
    usual_head = "plan" if isinstance(policy.network, RouteNetwork) else usual_head  # its control is slow to compute
    automatic = policy.sampled_kind or (usual_head if usual_head in policy.kinds else policy.kinds[0])
    kind = automatic if settings.head == "auto" else settings.head
    pretrained = run.config.model.init is not None
    policy.use_head(kind, pretrained, (settings.noise, settings.turning_noise), whole_plan=one_shot)
    if one_shot and kind != "plan":
        raise InputError(f"{run.config.reward.preset} scores a whole plan, not a control. Use the plan head.")
    return policy, policy.copy() if pretrained else None


def route_settings(run: Run, policy: Policy, settings: S, along_the_route: Mapping[str, Any]) -> S:
    """With other defaults for the plans of a RouteNetwork."""
    if isinstance(policy.network, RouteNetwork) and policy.head.kind == "plan":
        unset = {key: value for key, value in along_the_route.items() if key not in run.config.settings}
        run.settings = settings = replace(settings, **unset)
    return settings


def rollout_settings(run: Run, policy: Policy, settings: R, along_the_route: Mapping[str, Any]) -> R:
    """Semantic terms need a `hold` of 1."""
    late = run.config.reward.late
    if late and settings.hold > 1:
        raise InputError("semantic terms are scored at every step, so hold must be 1. Drop that setting.")
    settings = settings if late else route_settings(run, policy, settings, along_the_route)
    # A paper's preset has its own scale. In CaRL's, a red light would cost less to run than to wait for.
    if run.config.reward.preset != "default" and "standing" not in run.config.settings:
        run.settings = settings = replace(settings, standing=0.0)
    return settings
