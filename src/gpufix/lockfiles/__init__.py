"""The model of a lock, and the file formats that hold one."""
