"""Metrics, and the scores of fields and of synthetic images."""
