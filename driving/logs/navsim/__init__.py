"""NAVSIM's files: metric caches, OpenScene logs, splits and submissions."""
