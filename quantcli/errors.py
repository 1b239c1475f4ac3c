"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad usage or input. The message names the file, the cause and the mend."""


def first_line(error: BaseException, limit: int = 400) -> str:
    """Another library's message, cut down to fit inside one of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
