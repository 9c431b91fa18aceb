site_name: ssl-trainers
site_description: Image models from few labels, and a bench for self-supervised learning
theme:
  name: readthedocs
  navigation_depth: 2
  hljs_languages: [yaml]
extra_css: [site.css]
# The site then also opens straight from the disk.
use_directory_urls: false
hooks: [docs/hooks/links.py, docs/hooks/reference.py]
exclude_docs: /hooks/
not_in_nav: /source/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - From a folder to a classifier: tutorial-classifier.md
      - From an idea to a table: tutorial-paper.md
  - Building a model:
      - few-labels.md
      - curating.md
      - tasks.md
      - distilling.md
      - export.md
      - pytorch.md
  - Data:
      - data.md
      - scientific-images.md
      - volumes.md
  - Methods:
      - methods.md
      - joint-embedding.md
      - pretext-tasks.md
      - generation.md
      - video.md
      - identities.md
      - wrong-labels.md
      - poses.md
      - backbones.md
  - Experiments:
      - transfer.md
      - comparing.md
      - sweeps.md
      - evaluating.md
      - runs.md
      - configuring.md
      - tracking.md
      - scaling.md
  - Your own code:
      - python.md
      - writing-a-method.md
      - onnx-encoders.md
  - Reference:
      - commands.md
      - settings.md
      - functions.md
      - benchmarks.md
      - architecture.md
      - source/CONTRIBUTING.md
