format_version: 1
method: pixel-fit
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
  minutes: 0.1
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
  task: masks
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
      - conv1
      - conv2
      - conv3
      - conv4
      deviations: null
      flips: null
    raw:
      origin: the image
      architecture: null
      side: null
      channels: 3
      layers:
      - pixels
      deviations: null
      flips: null
  hidden: 70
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
  data: /data/scenes
  val_data: null
  image_root: null
  labelled_data: null
  val_image_root: null
data:
  count: 2
  height: 24
  width: 24
  channels: 3
  classes: []
  fingerprint: '4e69f21e68c858ff45f5e1b37a547d53'
  frame_rate: null
  class_counts: []
  fit: scale
  white: 255.0
  levels: []
  target_info:
    names:
    - '0'
    - '1'
    - '2'
    colours:
    - '#000000'
    - '#e69f00'
    - '#56b4e9'
    checksum: '6151d269985c13cf991cee93ed0e0e34'
    window:
    - 24
    - 24
    largest:
    - 36
    - 36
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
