format_version: 1
method: fit
settings:
  image_kind: picture
  image_fit: scale
  stretch: false
  image_channels: []
  image_levels: null
  image_range: null
  image_key: image
  label_key: label
  model: convnet4
  width: 1.0
  resnet_variant: null
  halvings: null
  vit_patch: null
  input_scaling: null
  image_size:
  - 24
  - 24
  preset: photo
  batch_size: 64
  accumulate: 1
  steps: null
  epochs: null
  minutes: 5.0
  seed: 0
  optimizer: adam
  learning_rate: 0.001
  schedule: cosine
  warmup: 0.0
  momentum: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  weight_decay: 0.0
  decay_kind: decoupled
  decay_filter: null
  bias_gradient: 1.0
  average_weights: false
  batch_norm: global
  train_scopes: []
  init: null
  init_scopes: []
  init_exclude: []
  init_exclude_keywords: []
  retrain: false
  options: null
  debug: false
  debug_steps: 10
  debug_examples: null
  labels_per_class: null
  labels: null
  held_out_fold: null
  folds: 5
  group_by: null
  label_noise: 0.0
  task: tags
  target: null
  branches:
    encoder01:
      origin: /data/run
      architecture:
        model: convnet4
        width: 0.0625
        resnet_variant: null
        halvings: null
        vit_patch: null
        input_scaling: null
      side: 16
      channels: 3
      layers:
      - features
      deviations: null
      flips:
      - 2
  prototypes: 4
  activation: sigmoid
runtime:
  backend: tensorflow
  devices: null
  precision: null
  cache_gb: 8.0
  towers: 1
  threads: null
  deterministic: false
  steps_per_call: null
  data_on_device: null
  checkpoint_every: null
  keep_checkpoints: null
  summary_every: null
  log_every: null
  monitor_every: null
  monitor_images: null
  show_channels: []
  hooks: []
  evaluators: []
  hook_every: 1
  score_images: 512
sources:
  data: /data/scenes/tags.csv
  val_data: null
  image_root: null
  labelled_data: null
  val_image_root: null
data:
  count: 12
  height: 24
  width: 24
  channels: 3
  classes: []
  fingerprint: b25650c7febb5bbccefb7c481c34147a
  frame_rate: null
  class_counts: []
  fit: scale
  white: 255.0
  levels: []
  target_info:
    names:
    - Square
    - Bar
    columns:
    - Square
    - Bar
    thresholds:
    - 0.35
    - 0.15
total_steps: 0
history: []
versions:
  ssl-trainers: '0.1.0'
  keras: '3.16.0'
  tensorflow: '2.22.1'
  jax: '0.10.2'
  numpy: '2.4.6'
  pillow: '13.0.0'
  tifffile: '2026.3.3'
