"""Scores of overlap, distance, fields and image sets."""
