"""Pseudo-simulation: a few plans a scene, from fixed start states 4 s later or from where the plan before ends."""
