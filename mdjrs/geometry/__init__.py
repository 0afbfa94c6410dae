"""Grids, scans, displacement fields and transforms, for 2D and 3D alike."""
