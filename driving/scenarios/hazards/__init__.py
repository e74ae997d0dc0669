"""Hazards, background traffic and signal cycles, placed along a route and compiled to a Script."""
