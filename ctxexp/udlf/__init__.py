"""UDLF interoperability: running its binary as a backend, and running its config files natively."""

BACKEND_VARIABLE = "CTXEXP_RUNNING_UDLF_BINARY"
"""Set in the environment of the binary, so that `ctxexp udlf` can detect a wrapper script around itself."""

SELF_AS_BINARY_MESSAGE = "UDLF_BIN runs ctxexp, not UDLF; set it to UDLF's binary, or use backend=native"
