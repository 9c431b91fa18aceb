"""People and their poses, from COCO's keypoint files."""
