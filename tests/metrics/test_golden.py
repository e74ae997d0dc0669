"""Against the values that the official NAVSIM code gave."""

import numpy as np
from golden import case_scene
from pdm_cases import case_scores

import driving
from driving.geometry.poses import to_local, wrap_angles
from driving.metrics.pdm.pdm_closed import FALLBACK_SPEED
from driving.metrics.pdm.prepare import forecast

TIED_LEADERS = "16_adcf7d18"


def cases(data):
    found = sorted((data / "pdm" / "cases").glob("*.npz"))
    assert len(found) >= 28
    return found


def test_every_score_of_every_plan(data):
    for path in cases(data):
        ours, official = case_scores(path), np.load(path)
        assert {"v1_pdms", "v2_epdms", "v2_ec", "v2_filtered_epdms", "v2_filtered_epdms_no_ec"} < set(ours)
        for key, values in ours.items():
            continuous = key.endswith(("_ep", "pdms", "_no_ec"))
            np.testing.assert_allclose(values, official[key], atol=1e-9 * continuous, rtol=0, err_msg=f"{path} {key}")


def test_pdm_closed(data):
    for path in cases(data):
        if path.stem == TIED_LEADERS:
            continue
        expected, official = forecast(case_scene(path)), np.load(path)
        proposals = expected.proposals(expected.speed_limit(FALLBACK_SPEED))
        gaps = proposals - official["pdmc_proposals"]
        assert max(np.abs(gaps[..., :2]).max(), np.abs(wrap_angles(gaps[..., 2])).max()) < 1e-6, path
        for version in (0, 1):
            scores = expected.scores(to_local(proposals, official["ego_state"]), version)
            np.testing.assert_allclose(scores, official[f"v{version + 1}_pdmc_scores"], atol=1e-6, err_msg=str(path))


def test_doctor():
    checks = {check["name"]: check["ok"] for check in driving.doctor()}
    assert checks["pdms"] and checks["epdms"]
