"""Watching a run without changing it: the watchdog and the run record."""
