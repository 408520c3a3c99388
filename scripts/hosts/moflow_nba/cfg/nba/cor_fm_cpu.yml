# cor_fm.yml cut down to train in a few minutes on two cores.
model:
  width: 48
  heads: 2
  ffn_width: 96
  samples: 20
  encoder_layers: 2
  # What each decoder layer attends across.
  decoder: [agents]
  message_width: 16
  top_n_neighbors: 5
flow:
  sampling_steps: 10
  uncertainty_weight: 0.01
train:
  batch_size: 16
  test_batch_size: 32
  epochs: 6
  eval_every: 1500  # steps; 0 is once an epoch
  lr: 0.004
  weight_decay: 0.01
  warmup_steps: 60
  ema_decay: 0.98
