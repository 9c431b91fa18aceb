"""What a run shows of itself: logs, TensorBoard, montages and warnings."""
