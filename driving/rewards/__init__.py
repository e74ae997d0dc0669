"""Reward terms over a simulator's telemetry, and presets that combine them."""
