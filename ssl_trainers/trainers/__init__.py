"""One Trainer per method. Importing them does not start Keras."""
