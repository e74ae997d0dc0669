"""Driving in words: what a language model is shown and asked, how its answer is read, and how that drives."""
