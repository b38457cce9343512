"""Reads pairs, such as users and the items that they chose, and the tables that describe both ends."""
