"""Restricts this process, as a container runtime or a filesystem would."""

import ctypes
import errno
import os

_ALLOW = 0x7FFF0000
_ERRNO = 0x00050000
_MASKED_EQUAL = 7


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def _deny(name, error, comparison=None):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    number = seccomp.seccomp_syscall_resolve_name(name.encode())
    count, array = (0, None) if comparison is None else (1, ctypes.byref(comparison))
    assert seccomp.seccomp_rule_add_array(rules, _ERRNO | error, number, count, array) == 0
    assert seccomp.seccomp_load(rules) == 0


def deny_io_uring():
    _deny("io_uring_setup", errno.EPERM)


def deny_io_uring_enter():
    _deny("io_uring_enter", errno.EPERM)


def deny_direct_io():
    _deny("openat", errno.EINVAL, _Comparison(2, _MASKED_EQUAL, os.O_DIRECT, os.O_DIRECT))


def deny_fallocate():
    _deny("fallocate", errno.EOPNOTSUPP)


def become_user(uid):
    """Needs root."""
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
