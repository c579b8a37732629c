"""Figures of the device, under the names that TileLang has here."""

from tilec.tilelang.utils.device import get_num_sms

__all__ = ["get_num_sms"]
