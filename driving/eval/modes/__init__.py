"""The modes of a benchmark: closed loop, one shot, pseudo-simulation and NAVSIM's tokens."""
