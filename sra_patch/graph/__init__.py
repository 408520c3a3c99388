"""Finding a host's graphs, and patching their calls."""
