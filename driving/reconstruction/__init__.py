"""Fitting Gaussians to a log's images. docs/splats.md explains the method."""
