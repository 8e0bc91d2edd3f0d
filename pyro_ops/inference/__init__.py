"""From measurements to the posterior of a surrogate's unknown inputs."""
