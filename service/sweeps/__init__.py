"""Sweeps. The database holds all their state, so they go on after any restart."""
