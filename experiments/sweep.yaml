# A W&B sweep: wandb sweep experiments/sweep.yaml, then the `wandb agent` command that it prints.
# The agent writes each trial's parameters to a file, which is an ordinary config.
program: experiments/joint_train.py
command: ["${env}", "${interpreter}", "${program}", "--config", "${args_json_file}"]
method: bayes
metric: {name: val/dice_network, goal: maximize}
parameters:
  # For your own scans, add an absolute path: data.pairs: {value: /data/pairs.csv}
  wandb.mode: {value: online}
  evaluation.split: {value: val} # A sweep must not see the test patients.
  train.steps: {value: 2000}
  loss.dc: {distribution: log_uniform_values, min: 0.2, max: 20}
  loss.dadv: {values: [0, 0.05, 0.5]}
