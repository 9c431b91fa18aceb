"""Each method has one Trainer. Importing them does not start Keras."""
