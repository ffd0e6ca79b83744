"""Region maps: automatic segmentation, the patch grid, and their stored form."""
