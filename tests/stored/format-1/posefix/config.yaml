format_version: 1
method: posefix
settings:
  model: convnet4
  width: 0.0625
  resnet_variant: torchvision
  halvings: null
  vit_patch: null
  input_scaling: imagenet
  image_size:
  - 24
  - 16
  stretch: false
  batch_size: 8
  accumulate: 1
  steps: 1
  epochs: null
  minutes: null
  seed: 0
  optimizer: adam
  learning_rate: 0.005
  schedule: cosine
  warmup: 0.03
  momentum: 0.9
  beta2: 0.999
  epsilon: 1.0e-08
  weight_decay: 0.0001
  decay_kind: decoupled
  bias_gradient: 1.0
  average_weights: false
  batch_norm: global
  train_scopes: []
  init: null
  init_scopes: []
  init_exclude: []
  init_exclude_keywords: []
  lr_decay_factor: 0.1
  lr_decay_epochs:
  - 1.0
  skeleton: coco
  joints: 'nose: {kind: nose, sigma: 0.026}

    left_eye: {kind: face, sigma: 0.025, mirror: right_eye, parent: nose}

    right_eye: {kind: face, sigma: 0.025, mirror: left_eye, parent: nose}

    left_ear: {kind: face, sigma: 0.035, mirror: right_ear, parent: left_eye}

    right_ear: {kind: face, sigma: 0.035, mirror: left_ear, parent: right_eye}

    left_shoulder: {kind: shoulder, sigma: 0.079, mirror: right_shoulder, parent:
    nose}

    right_shoulder: {kind: shoulder, sigma: 0.079, mirror: left_shoulder, parent:
    nose}

    left_elbow: {kind: arm, sigma: 0.072, mirror: right_elbow, parent: left_shoulder}

    right_elbow: {kind: arm, sigma: 0.072, mirror: left_elbow, parent: right_shoulder}

    left_wrist: {kind: arm, sigma: 0.062, mirror: right_wrist, parent: left_elbow}

    right_wrist: {kind: arm, sigma: 0.062, mirror: left_wrist, parent: right_elbow}

    left_hip: {kind: hip, sigma: 0.107, mirror: right_hip, parent: left_shoulder}

    right_hip: {kind: hip, sigma: 0.107, mirror: left_hip, parent: right_shoulder}

    left_knee: {kind: knee, sigma: 0.087, mirror: right_knee, parent: left_hip}

    right_knee: {kind: knee, sigma: 0.087, mirror: left_knee, parent: right_hip}

    left_ankle: {kind: ankle, sigma: 0.089, mirror: right_ankle, parent: left_knee}

    right_ankle: {kind: ankle, sigma: 0.089, mirror: left_ankle, parent: right_knee}

    '
  estimates: null
  input_deviation: null
  head_filters: 4
  skips: true
  prior: true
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
  monitor_every: null
  monitor_images: 0
  score_images: 512
sources:
  data: people/keypoints.json
  val_data: null
  image_root: null
  labelled_data: null
  val_image_root: null
data:
  count: 5
  height: 24
  width: 16
  channels: 3
  classes: []
  fingerprint: 46c77808f3474975394e1f039639bcd2
  frame_rate: null
total_steps: 1
history: []
versions:
  ssl-trainers: 0.1.0
  keras: 3.16.0
  tensorflow: 2.22.1
  jax: 0.10.2
  numpy: 2.4.6
  pillow: 13.0.0
