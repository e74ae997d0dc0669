"""Poses, boxes, paths, polygons, the vehicle model, the tracker and IDM, as kernels over arrays."""
