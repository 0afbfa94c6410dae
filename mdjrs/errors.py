"""The errors that a user can mend. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, flag or setting is wrong. The message names the cause."""


class DivergedError(RuntimeError):
    """A loss or its gradient stopped being finite."""


class StoppedError(RuntimeError):
    """A run was told to stop, and has saved its place."""


class FailedRunsError(RuntimeError):
    """Some runs of a study failed. The others' results are written."""
