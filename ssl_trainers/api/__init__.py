"""This package holds the functions behind the commands. Import them from `ssl_trainers`."""
