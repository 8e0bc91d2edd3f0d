"""Weights that follow a differential equation through depth, and where along it they are random."""
