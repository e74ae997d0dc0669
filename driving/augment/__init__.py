"""Datasets of logged drives, recoveries, other vehicles' drives and takeovers."""
