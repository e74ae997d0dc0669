"""Simulators, and the protocol that they share."""
