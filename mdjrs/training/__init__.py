"""The one training loop: stages, ranks, precision, checkpoints and tracking."""
