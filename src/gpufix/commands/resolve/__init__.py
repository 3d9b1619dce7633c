"""`gpufix resolve`: `request` reads the arguments, and `main` solves and writes the file."""
