"""Each command has a module, which parses its flags, calls the library and prints."""
