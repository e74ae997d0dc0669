"""Benchmark runs, reports, and the scorer as a reward."""
