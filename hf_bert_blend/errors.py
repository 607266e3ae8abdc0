class BertBlendError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the fix."""
