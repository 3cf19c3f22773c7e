#!/usr/bin/env python3
"""Usage: hold_file.py FILE

Makes every open() of the file wait until this process ends, as on a hung mount. It prints "held",
and then "wanted" when someone waits.
"""
import fcntl
import os
import signal
import sys
import time

signal.signal(signal.SIGIO, lambda *_: print("wanted", flush=True))
fcntl.fcntl(os.open(sys.argv[1], os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held", flush=True)
time.sleep(600)
