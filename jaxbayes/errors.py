"""What jaxbayes raises and warns of."""


class InputError(ValueError):
    """The input cannot be used. The message gives the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """The draws cannot be trusted to represent the posterior."""
