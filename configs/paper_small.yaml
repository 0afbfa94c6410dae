# The published recipe of paper.yaml, with networks and slices small enough for a CPU.
size: small
data: {intensity: zscore, align: translation, realign: false, blank_background: false}
augment: {rotation_deg: 0, zoom: 0, gamma: 0}
generator: {width: 8, blocks: 3, halvings: 2, norm: instance, skips: false, waves: 0}
registrar: {dims: 2, correlation: false}
loss:
  anchor: 10
  sigma_p: 0
  known_field: 0
  adversarial: 1
  cycle: 10
  identity: 5
  paired: 0
  structure: 0
  dadv: 0.5
  dc: 10
train:
  shares: {pretrain: 1, warmup: 1, joint: 1} # A short run needs a warm-up, which the paper leaves open.
  batch: 2
  generator_momentum: 0.5
  generator_rate: 5e-4
  joint_rate: 1
evaluation: {stop_after: network}
