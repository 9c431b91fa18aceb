"""The fixed networks whose features FID and KID are computed on."""
