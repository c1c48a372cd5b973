"""What `malloc` has handed out, which is steadier than resident memory."""

import ctypes


class MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ["a", "b", "c", "d", "mapped", "f", "g", "used", "i", "j"])


def allocated_bytes():
    mallinfo2 = ctypes.CFUNCTYPE(MallocInfo)(("mallinfo2", ctypes.CDLL(None)))
    return (info := mallinfo2()).mapped + info.used
