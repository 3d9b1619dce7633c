"""A writer and a reader for each kind of lock file. `files` picks between them."""
