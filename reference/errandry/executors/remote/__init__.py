"""Runs on other processes and machines: both ends of the wire protocol."""
