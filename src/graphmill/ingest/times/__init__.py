"""Reading times, telling stray ones from the rest, and splitting by them, for every family."""
