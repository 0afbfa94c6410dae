"""Generated data: the phantom and the shapes."""
