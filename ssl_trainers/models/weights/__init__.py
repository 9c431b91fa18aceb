"""Other frameworks' weights, under the names and in the layouts of our backbones."""
