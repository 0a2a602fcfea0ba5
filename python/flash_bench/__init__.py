"""Times the CPU kernel beside its peers and the limits of the machine."""
