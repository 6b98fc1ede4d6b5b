"""Code shared by methods that reads a space or several rankings. Array primitives are in `kernels`."""
