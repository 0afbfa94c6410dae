"""Ablation matrices and benchmarks: many runs, and their tables."""
