# The σp thesis. Each row sweeps one weight, and validation picks the best setting with no folds.
# The sweeps are the upper ends of the thesis's, where its fold-free settings lay.
config: thesis
base:
  train.minutes: 4
  registrar.width: 8
datasets:
  shapes: {data.builtin: shapes, loss.diffusion: 0.001, train.batch: 20}
  chest: {data.pairs: chest_xray/images.csv, loss.diffusion: 0.01, train.batch: 30}
reference: sigma_p
variants:
  diffusion: {sweep: {loss.diffusion: [0.05, 0.1, 0.2]}}
  cauchy_riemann: {sweep: {loss.cauchy_riemann: [0.05, 0.1, 0.2]}}
  sigma_1: {sweep: {loss.sigma_1: [10, 100, 1000]}}
  sigma_p: {sweep: {loss.sigma_p: [0.05, 0.1, 0.2]}}
  automatic_beta: {loss: {sigma_p: 0.05, auto_sigma_p: true}}
