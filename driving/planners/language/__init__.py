"""Planners that answer in words, and the record of what they said."""
