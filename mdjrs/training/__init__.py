"""Training: the pair bank, the step, the trainer with its hooks, and checkpoints."""
