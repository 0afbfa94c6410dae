# A check of the machinery on the phantom. It is too short to rank anything.
base:
  size: small
  train: {steps: 60, validations: 1}
  data: {builtin_cases: [8, 2, 4], resolution_px: 48, realign: false}
  gate: {images: 8, image_px: 75}
  evaluation.stop_after: network
variants:
  mdjrs: {}
  no_feedback: {loss: {dadv: 0, dc: 0}}
  cyclemorph: {method: cyclemorph}
