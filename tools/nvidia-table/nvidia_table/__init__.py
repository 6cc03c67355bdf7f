"""The parts of devgate-nvidia-table."""


class Failure(Exception):
    """No table can be made. Each argument is one line for the user."""
