"""Scores of plans and rollouts."""
