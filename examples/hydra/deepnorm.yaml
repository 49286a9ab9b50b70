# @package _group_
# fairseq-hydra-train --config-dir examples/hydra --config-name deepnorm task.data=/full/path/to/DATA

common:
  user_dir: deepnet_fairseq
task:
  _name: translation
  data: ???
model:
  _name: transformer_deepnorm_18_18
  share_decoder_input_output_embed: true
criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.1
optimizer:
  _name: adam
  adam_betas: (0.9,0.98)
lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 4000
  warmup_init_lr: 1e-7
optimization:
  lr: [5e-4]
  max_update: 100000
dataset:
  max_tokens: 4096
