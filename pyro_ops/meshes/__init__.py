"""Meshes: their cells, where values lie on them, and their files. Nothing here imports torch."""
