"""Detection on any number of live cameras and files, and the outputs that take the results."""
