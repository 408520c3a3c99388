"""The edge repair: the right graph is the union of what the host builds for each scene alone."""
