"""This method refines human poses."""
