"""Slices of scans as 8-bit colour arrays, drawn with NumPy and Pillow alone."""
