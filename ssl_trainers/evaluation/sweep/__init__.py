"""This package varies the settings of one method, under the protocol of `compare`."""
