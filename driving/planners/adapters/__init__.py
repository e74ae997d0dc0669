"""NAVSIM's agents and nuPlan's planners as ours. These modules are portable: see `driving.planners.remote`."""
