#!/usr/bin/env python3
"""Usage: refuse_socket.py FAMILY PROTOCOL|any ERRNO COMMAND...

Runs the command with those socket() calls failing, as in: AF_INET6 any EAFNOSUPPORT.
"""
import ctypes
import errno
import os
import socket
import sys

ACTION_ALLOW = 0x7FFF0000
ACTION_ERRNO = 0x00050000
EQUALS = 4


class Comparison(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("operator", ctypes.c_int),
                ("value", ctypes.c_uint64), ("unused", ctypes.c_uint64)]


family, protocol, error, *command = sys.argv[1:]
tests = [Comparison(0, EQUALS, getattr(socket, family))]
if protocol != "any":
    tests.append(Comparison(2, EQUALS, getattr(socket, protocol)))

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(ACTION_ALLOW)))
if seccomp.seccomp_rule_add_array(
        rules, ACTION_ERRNO | getattr(errno, error), seccomp.seccomp_syscall_resolve_name(b"socket"),
        len(tests), (Comparison * len(tests))(*tests)) or seccomp.seccomp_load(rules):
    sys.exit("cannot install the filter")
os.execvp(command[0], command)
