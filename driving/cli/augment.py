"""The `driving augment` command."""


def augment() -> None:
    raise NotImplementedError
