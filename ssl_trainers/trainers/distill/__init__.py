"""Distillation teaches a small network to imitate a large one."""
