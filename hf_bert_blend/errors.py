class BertBlendError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the fix."""


class NoLabels(BertBlendError):
    """The source has texts, and nothing that is known to be their labels."""
