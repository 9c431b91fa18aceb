"""The functions behind the commands. Import them from `ssl_trainers`."""
