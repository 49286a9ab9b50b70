"""Mistakes that the user can mend. Each message names the cause."""


class DeepnetError(ValueError):
    """Shown by the `deepnet` command as one line, without a traceback."""


class ConfigError(DeepnetError):
    """Options that are out of range or contradict each other."""


class CheckpointError(DeepnetError):
    """A checkpoint that is unreadable or belongs to another model."""


class DamagedCheckpointError(CheckpointError):
    """A file that is not a whole checkpoint."""


class DataError(DeepnetError):
    """Text, an archive or a data folder that cannot be used as it is."""


class DivergenceError(DeepnetError):
    """A training that ended because its gradients were no longer finite."""


class TimeLimitError(DeepnetError):
    """A training that --stop-time-hours ended before its length."""


class MismatchError(DeepnetError):
    """A fast path whose results are not the plain path's."""


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA, cuBLAS, CTranslate2 and torch's CPU allocator each say so in their own way."""
    signs = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
