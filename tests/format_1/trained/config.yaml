format_version: 1
seed: 0
method: mdjrs
data:
  pairs: null
  builtin: phantom
  builtin_cases:
  - 2
  - 1
  - 1
  reverse: false
  folds: null
  fold: 0
  resolution_px: 32
  spacing_mm:
  - 10.408
  - 10.408
  size_px:
  - 32
  - 32
  intensity: range
  align: refinement
  cache: null
  realign: true
augment:
  rotation_deg: 10.0
  zoom: 0.15
  gamma: 0.15
  warp_px: 2.0
generator:
  width: 2
  blocks: 1
  halvings: 3
  norm: none
  skips: true
  waves: 4
discriminator:
  width: 2
  layers: 2
  pool: 3
registrar:
  dims: 2
  backbone: voxelmorph
  width: 2
  multiscale: true
  diffeomorphic: true
  cascade: true
  squarings: 7
  stride: 2
  correlation: true
loss:
  ncc: 7.0
  local_ncc: 0.0
  ssd: 0.0
  mind: 0.0
  mutual_information: 0.0
  smooth: 3.0
  anchor: 0.1
  diffusion: 0.0
  total_variation: 0.0
  curvature: 0.0
  cauchy_riemann: 0.0
  sigma_1: 0.0
  sigma_p: 0.1
  auto_sigma_p: false
  known_field: 5.0
  adversarial: 0.1
  cycle: 2.0
  identity: 0.0
  paired: 10.0
  structure: 2.5
  dadv: 0.05
  dc: 2.0
feedback:
  real_pair: warp
  synthetic: cycle
  moves: synthetic
gate:
  mode: 'off'
  threshold: 1500.0
  tolerance: 0.25
  every_steps: 100
  images: 4
  image_px: 75
  weights: timm/inception_v3.tv_in1k
train:
  minutes: null
  steps: 4
  shares:
    pretrain: 0.3
    warmup: 0.35
    joint: 0.35
  batch: 2
  slab: 8
  generator_rate: 0.0015
  generator_momentum: 0.9
  registrar_rate: 0.001
  joint_rate: 0.3
  decay: true
  precision: float32
  log_steps: 1
  checkpoint_seconds: 60.0
  validations: 1
evaluation:
  split: test
  stop_after: refinement
  labels: null
  max_cases: 200
wandb:
  mode: disabled
  project: mdjrs
  entity: null
  group: null
  variant: null
