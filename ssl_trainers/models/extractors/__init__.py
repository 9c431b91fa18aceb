"""FID and KID are computed on the features of these fixed networks."""
