"""The `driving render` command."""


def render() -> None:
    raise NotImplementedError
