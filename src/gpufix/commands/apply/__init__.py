"""`gpufix apply FILE`: `request` reads the file, and `main` makes an environment match it."""
