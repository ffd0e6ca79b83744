"""Region maps: automatic segmentation, the patch grid, and their stored form."""

SEGMENTERS = ("graph", "whole")  # named here, so that checking a recipe loads no Numba
