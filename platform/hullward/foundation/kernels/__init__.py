"""The compiled loops of the network, in single precision."""
