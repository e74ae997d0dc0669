"""Benchmarks on NAVSIM's tokens, with its own pairing, traffic and files."""
