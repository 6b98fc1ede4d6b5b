"""Loading and running neural networks. Only `resizing` and `decoding` can be imported without torch."""
