"""The files and lines that gpufix writes from a project and its resolution."""
