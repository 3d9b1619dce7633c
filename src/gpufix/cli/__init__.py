"""The command line. `main` parses, `handlers` call the commands, and `views` word the results."""
