format_version: 1
method: supervised
settings:
  model: convnet4
  width: 0.0625
  resnet_variant: null
  image_size:
  - 16
  - 16
  batch_size: 4
  accumulate: 1
  steps: 2
  epochs: null
  minutes: null
  seed: 0
  optimizer: momentum
  learning_rate: 0.003
  schedule: cosine
  warmup: 0.05
  momentum: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  weight_decay: 0.0001
  decay_kind: decoupled
  bias_gradient: 1.0
  average_weights: true
  batch_norm: global
  train_scopes: []
  init: null
  init_scopes: []
  init_exclude: []
  init_exclude_keywords: []
  min_crop_area: 0.6
  mirror: true
  colour_jitter: true
  head: standard
  labels_per_class: null
  test_crop: 1.0
runtime:
  backend: tensorflow
  devices: null
  precision: null
  cache_gb: 8.0
  towers: 1
  threads: 2
  deterministic: false
  steps_per_call: null
  data_on_device: null
  checkpoint_every: null
  summary_every: null
  log_every: null
sources:
  data: /data/data.npz
  val_data: null
  image_root: null
data:
  count: 6
  height: 16
  width: 16
  channels: 3
  classes:
  - '0'
  - '1'
  - '2'
  fingerprint: 3de3915bb7d8fcb756ff7edb620dacf9
total_steps: 2
history: []
versions:
  ssl-trainers: 0.1.0
  keras: 3.16.0
  tensorflow: 2.22.0
  jax: 0.10.2
  numpy: 2.4.6
  pillow: 13.0.0
