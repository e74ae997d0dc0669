"""Collecting experience: workers, exploration noise, groups and start states."""
