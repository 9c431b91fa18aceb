"""A container is a file that holds several images: a volume, a stack or a Parquet file."""
