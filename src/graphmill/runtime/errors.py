"""The error that a user can put right."""


class InputError(ValueError):
    """Bad input or usage. The message names the file, the place and the remedy."""
