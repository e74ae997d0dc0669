"""The tools that kernels are written with."""
