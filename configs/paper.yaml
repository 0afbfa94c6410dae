# MDJRS-Net as Lu et al. (2022) published it. Where the paper gives no size, this takes
# CycleGAN's and VoxelMorph's own. third_party_notes/ gives the reason for each choice.
data:
  resolution_px: 256
  size_px: [256, 256]
  intensity: zscore
  align: translation
  realign: false
  blank_background: false
augment: {rotation_deg: 0, zoom: 0, gamma: 0, warp_px: 5}
generator: {width: 64, blocks: 9, halvings: 2, norm: instance, skips: false, waves: 0}
discriminator: {width: 64, layers: 3, pool: 50}
registrar: {dims: 2, width: 16, squarings: 7, stride: 1, correlation: false}
loss:
  smooth: 3
  ncc: 7
  anchor: 10
  local_ncc: 0
  mind: 0
  sigma_p: 0
  known_field: 0
  adversarial: 1
  cycle: 10
  identity: 5
  paired: 0
  structure: 0
  dadv: 0.5
  dc: 10
gate: {image_px: 299, images: 128, blur_px: 0, every_steps: 510}
train:
  steps: 510000 # Two stages of 500 epochs, over 1,020 slice pairs, two at a time.
  shares: {pretrain: 1, warmup: 0, joint: 1}
  batch: 2
  generator_rate: 2e-5
  registrar_rate: 2e-5
  generator_momentum: 0.5
  joint_rate: 1
  decay: false
  validations: 50
evaluation: {stop_after: network}
