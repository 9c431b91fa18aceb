"""Each module here holds a family of backbones, which map images or clips to feature maps.

Settings are listed and checked before Keras starts, so a family reaches Keras through
`utils.deferred`, and our own layers through the lazy names of `models`.
"""
