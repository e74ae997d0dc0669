"""Errors, files, progress and processes: what every layer needs, and nothing about driving."""
