# The σp thesis (Sanongsin 2022): one U-Net predicts a displacement within one domain.
# Its losses are sums over pixels and these are means, which keeps the weights' ratios.
method: registrar
data: {builtin: shapes, builtin_cases: [400, 100, 100], resolution_px: 128, align: none}
augment: {rotation_deg: 0, zoom: 0, gamma: 0}
registrar:
  backbone: unet
  width: 32
  stride: 1
  multiscale: false
  diffeomorphic: false
  correlation: false
loss: {ssd: 1, diffusion: 0.001, sigma_p: 0, ncc: 0, smooth: 0, anchor: 0, known_field: 0}
train:
  steps: 4000 # 200 epochs of the shapes.
  batch: 20
  registrar_rate: 1e-4
  decay: false
  validations: 1 # So the last weights are the ones scored.
evaluation: {stop_after: network, max_cases: 100}
