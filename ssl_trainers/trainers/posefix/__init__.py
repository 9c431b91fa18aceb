"""The refinement of human poses."""
