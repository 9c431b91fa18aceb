"""These methods train generative adversarial networks."""
