"""One module a method. Its function has the module's name."""
