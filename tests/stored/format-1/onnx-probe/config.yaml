format_version: 1
method: probe
settings:
  image_kind: picture
  image_fit: scale
  stretch: false
  image_interpolation: null
  image_channels: []
  image_levels: null
  image_range: null
  image_key: image
  label_key: label
  image_stacks: null
  model: onnx
  width: 1.0
  resnet_variant: null
  halvings: null
  vit_patch: null
  model_args:
    checksum: '03928beb7d144a09'
    bytes: 734
    features: 4
    size:
    - 16
    - 16
    takes_any_size: false
    batch: null
    channels_first: true
    gains:
    - 2.1834061135371177
    - 2.232142857142857
    - 2.2222222222222223
    offsets:
    - 0.06550218340611359
    - 0.19642857142857134
    - 0.41777777777777764
  input_scaling: null
  image_size:
  - 16
  - 16
  preset: photo
  batch_size: 64
  accumulate: 1
  steps: null
  epochs: null
  minutes: null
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
  task: null
  target: null
  layer: features
  pool: true
  features: 4
  neighbours: null
  activation: softmax
  test_crop: 1.0
runtime:
  backend: tensorflow
sources:
  data: /data/data.npz
  val_data: /data/data.npz
  image_root: null
  labelled_data: null
  val_image_root: null
data:
  count: 6
  height: 16
  width: 16
  channels: 3
  classes:
  - '0'
  - '1'
  - '2'
  fingerprint: '3de3915bb7d8fcb756ff7edb620dacf9'
  frame_rate: null
  class_counts:
  - 2
  - 2
  - 2
  fit: scale
  white: 255.0
  levels: []
  target_info: {}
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
