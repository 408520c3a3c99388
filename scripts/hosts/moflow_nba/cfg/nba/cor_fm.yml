# MoFlow's size, for a GPU. cor_fm_cpu.yml is the same model cut down.
model:
  width: 128
  heads: 8
  ffn_width: 512
  samples: 20
  encoder_layers: 6
  # What each decoder layer attends across.
  decoder: [samples, agents, samples, agents, samples, agents,
            samples, agents, samples, agents, samples, agents]
  message_width: 128
  top_n_neighbors: 5
flow:
  sampling_steps: 10
  uncertainty_weight: 0.01
train:
  batch_size: 192
  test_batch_size: 192
  epochs: 150
  eval_every: 0  # steps; 0 is once an epoch
  lr: 0.001
  weight_decay: 0.01
  warmup_steps: 500
  ema_decay: 0.995
