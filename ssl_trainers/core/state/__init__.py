"""What is stored of a run, and how a run starts from what is stored."""
