"""Exceptions and warnings whose messages are shown to users."""


class InputError(ValueError):
    """A file, parameter or request is invalid. The message gives the cause and the remedy."""


class NotApplicableError(InputError):
    """The dataset is valid but lacks an input that the result requires, such as ATAC counts."""


class DataMissingError(InputError):
    """A project's count files are missing, or have changed since the project was saved."""


class DataWarning(UserWarning):
    """Part of the input is missing from a result, or the result should not be trusted."""
