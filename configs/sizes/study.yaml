# A cell that one core finishes in a few minutes. Its sizes and steps are the same on any machine.
size: small
train: {steps: 400, precision: float32}
evaluation.stop_after: network
