"""A module for each command: it declares the options, calls `gpufix.commands`, and prints."""
