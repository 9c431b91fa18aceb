"""This package reads people and their poses from COCO's keypoint files."""
