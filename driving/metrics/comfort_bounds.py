"""nuPlan's comfort bounds, which NAVSIM shares. A signal must stay strictly inside them."""

LONGITUDINAL_ACCELERATION = (-4.05, 2.40)  # m/s²
LATERAL_ACCELERATION = (-4.89, 4.89)
JERK = (-8.37, 8.37)  # m/s³, of the acceleration's magnitude
LONGITUDINAL_JERK = (-4.13, 4.13)
YAW_ACCELERATION = (-1.93, 1.93)  # rad/s²
YAW_RATE = (-0.95, 0.95)  # rad/s
