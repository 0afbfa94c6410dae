"""Data sets: manifests, checks, preprocessing, the plan and generated data."""
