"""The Python front: the same steps as the command line, with no progress bar."""
