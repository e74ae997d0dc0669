"""Vehicles that steer for themselves along a route: what they see, and how they move."""
