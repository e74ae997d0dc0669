"""Pseudo-simulation: one plan from the logged state, and one from each of a dozen states 4 s later."""
