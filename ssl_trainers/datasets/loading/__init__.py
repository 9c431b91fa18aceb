"""Loading turns a listing of files into an ImageSet, cached or streamed."""
