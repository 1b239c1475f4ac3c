"""The errors that users are meant to see."""


class InputError(ValueError):
    """Bad usage or input. The message names the file, the cause and the mend."""


class UnknownOperatorError(InputError):
    """The runtime lacks one of the model's operators, so the model can be changed but not run."""


class RunError(InputError):
    """The runtime loaded a model, and could not run one batch."""


class TargetError(InputError):
    """The target's own runtime cannot load or run a model, which ONNX Runtime still may."""


class ScratchError(InputError):
    """Scratch files cannot be written. It is the machine's fault, never the model's."""

    @classmethod
    def at(cls, folder: object, cause: object) -> "ScratchError":
        return cls(
            f"{folder}: cannot write scratch files ({cause}). Free some space, or set TMPDIR to "
            "a folder that has more."
        )


def missing_extra(job: str, packages: str, extra: str) -> InputError:
    return InputError(
        f"{job} needs {packages}. Install the {extra} extra: pip install 'quantcli[{extra}]'."
    )


def first_line(error: BaseException, limit: int = 400) -> str:
    """Another library's message, cut down to fit inside one of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
