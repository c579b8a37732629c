"""Figures of the device that kernels will run on."""

from tilec.runtime import get_device


def get_num_sms(device_id: int | None = None) -> int:
    return get_device("cuda" if device_id is None else f"cuda:{device_id}").sm_count


def get_max_dynamic_shared_memory(device_id: int | None = None) -> int:
    """In bytes, for one block."""
    return get_device("cuda" if device_id is None else f"cuda:{device_id}").max_shared_bytes
