"""The failure of a server that a planner or a reward depends on."""

from driving.support.errors import InputError


class OutageError(InputError):
    """It stops the command and is not charged to a scene, so that no score stands for a server that was down."""
