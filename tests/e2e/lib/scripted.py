#!/usr/bin/python3
"""A server and clients that follow short scripts. Both end by themselves after five minutes.

Usage: scripted.py serve PORT|PATH
       scripted.py call ADDRESS PORT COUNT STEP...

The server runs each line that it gets as steps. Like a database, it does not look at its socket
meanwhile. It prints a record in the columns of `peer serve`. A client prints "done", or its error.
"""
import contextlib
import fcntl
import os
import select
import signal
import socket
import struct
import sys
import threading
import time

LOCK = threading.Lock()
COUNTS = {"open": 0, "peak": 0, "accepted": 0}
READING = set()
CLOSED = b"\x07"


class End:
    """Each method is a step: NAME or NAME:ARGUMENT."""

    def __init__(self, sock):
        self.sock = sock

    def run(self, steps):
        for step in steps:
            name, *argument = step.split(":", 1)
            getattr(self, name)(*argument)

    def line(self):
        text = b""
        while not text.endswith(b"\n"):
            if not (byte := self.sock.recv(1)):
                raise EOFError
            text += byte
        return text.decode()

    def ask(self, steps):
        self.sock.sendall(steps.encode() + b"\n")

    def say(self):
        self.ask("answer")

    def work(self, seconds):
        time.sleep(float(seconds))

    def until(self, path):
        while not os.path.exists(path):
            time.sleep(0.01)

    def touch(self, path):
        with open(path, "a") as file:
            file.write("x\n")

    def pour(self, size):
        self.sock.sendall(bytes(int(size)))

    def stream(self, pause):
        while True:
            self.pour(10 if float(pause) else 65536)
            self.work(pause)

    def sip(self, seconds):
        """Reads 100 kB a second."""
        for _ in range(int(float(seconds) * 20)):
            self.sock.recv(5000, socket.MSG_WAITALL)
            time.sleep(0.05)

    def take(self, size):
        left = int(size)
        while left:
            if not (data := self.sock.recv(min(left, 1 << 20))):
                raise EOFError
            left -= len(data)

    def eof(self):
        while self.sock.recv(1 << 20):
            pass

    def urgent(self, before):
        self.pour(before)
        self.sock.send(b"!", socket.MSG_OOB)
        self.pour(100)

    def mark(self, before):
        """Fails unless what `urgent` sent has its one mark in its place."""
        count, marks = 0, []
        while count < int(before) + 101:
            if select.select([self.sock], [], [])[0] and self.at_mark():
                marks.append(count)
            count += len(self.sock.recv(65536)) or sys.exit("cut short")
        if marks != [int(before)]:
            raise ValueError(f"marks at {marks}")

    def at_mark(self):
        return struct.unpack("i", fcntl.ioctl(self.sock, 0x8905, bytes(4)))[0]  # SIOCATMARK

    def finish(self):
        self.sock.shutdown(socket.SHUT_WR)

    def close(self):
        raise EOFError

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise EOFError


def record(event, detail, change):
    with LOCK:
        COUNTS["open"] += change
        COUNTS["accepted"] += change > 0
        COUNTS["peak"] = max(COUNTS["peak"], COUNTS["open"])
        print(event, detail, *"-----", *COUNTS.values(), ".", flush=True)


def serve_one(sock):
    end, how = End(sock), "eof"
    try:
        while True:
            READING.add(sock)
            steps = end.line().split()
            READING.discard(sock)
            end.run(steps)
    except EOFError:
        pass
    except (ConnectionError, ValueError) as error:
        how = "reset" if isinstance(error, ConnectionError) else "corrupt"
    record("end", how, -1)
    READING.discard(sock)
    sock.close()


def let_readers_notice():
    """A thread that is reading when its reset comes is done, however late it is woken."""
    for sock in READING.copy():
        with contextlib.suppress(OSError):
            while sock in READING and sock.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 1) == CLOSED:
                time.sleep(0.001)


def serve(place):
    if place.isdigit():
        listener = socket.create_server(("", int(place)), family=socket.AF_INET6,
                                        dualstack_ipv6=True, backlog=1024)
    else:
        listener = socket.create_server(place, family=socket.AF_UNIX)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
    record("listen", "-", 0)
    while True:
        sock, _ = listener.accept()
        let_readers_notice()
        record("accept", "-", 1)
        threading.Thread(target=serve_one, args=(sock,), daemon=True).start()


def call_once(address, steps):
    outcome = "done"
    with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            sock.connect(address)
            End(sock).run(steps)
        except EOFError:
            outcome = "done" if steps[-1] == "reset" else "eof"
        except OSError as error:
            outcome = "reset" if isinstance(error, ConnectionError) else error
    with LOCK:
        print(outcome, flush=True)


def call(address, port, count, *steps):
    """COUNT is a number at once, or AT_ONCExROUNDS."""
    at_once, rounds = map(int, (count + "x1").split("x")[:2])

    def repeat():
        for _ in range(rounds):
            call_once((address, int(port)), steps)

    for _ in range(at_once):
        threading.Thread(target=repeat).start()


signal.alarm(300)
{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
