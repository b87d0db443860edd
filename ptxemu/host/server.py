"""Serves the processes of one program. Each of their threads has a socket, and a thread here that answers it."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable

from ptxemu.base.errors import Error
from ptxemu.host.core.process import ExecSettings, HostThread, Process
from ptxemu.host.declaration import answer
from ptxemu.host.link.channel import Channel, Disconnected, Greeting
from ptxemu.host.link.client import Client
from ptxemu.host.status import ApiError

_SECONDS_BETWEEN_ROLL_CALLS = 0.1
_HERITAGES_KEPT = 16  # of programs whose known processes have ended, and may have left a child


class Server:
    """Use it in a `with` block. Its processes end when that does."""

    def __init__(self, listening: socket.socket, settings: ExecSettings) -> None:
        self._listening, self._settings = listening, settings
        self._processes: dict[tuple[int, int], Process] = {}
        self._heritages: dict[int, list[Callable[[Process], None]]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> None:
        self._watcher.start()
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._listening.shutdown(socket.SHUT_RDWR)  # Closing it would not end the thread that waits in `accept`.
        self._watcher.join()
        for key in list(self._processes):
            self._end(key)

    def _accept(self) -> None:
        while not self._closed.is_set():
            try:
                connection, _ = self._listening.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
            except (OSError, RuntimeError):  # Out of descriptors or threads, until some thread of the program ends.
                self._closed.wait(_SECONDS_BETWEEN_ROLL_CALLS)

    def _serve(self, connection: socket.socket) -> None:
        """If this returns, the thread's process ends at its next call."""
        with connection, contextlib.suppress(Disconnected, ApiError):
            channel = Channel(connection)
            if channel.user != os.geteuid():
                return
            greeting = channel.greeting()
            try:
                process = self._process_of(channel.pid, greeting)
            except Error as error:
                self._settings.reporter.fail(error)
                return
            process.client.channels.add(channel)
            with process.client.lock:
                thread = process.threads.setdefault(greeting.thread_id, HostThread(greeting.thread_id))
                thread.connections += 1
            try:
                while True:
                    channel.reply(answer(process, thread, channel, channel.request()))
            finally:
                process.client.channels.remove(channel)
                with process.client.lock:
                    thread.connections -= 1
                    if not thread.connections:
                        for stream in process.threads.pop(thread.id).own_streams.values():
                            stream.destroy()

    def _process_of(self, pid: int, greeting: Greeting) -> Process:
        with self._lock:
            if (key := (pid, greeting.birth)) not in self._processes:
                heritage = self._heritages[greeting.birth] = self._heritages.pop(greeting.birth, [])
                self._processes[key] = Process(Client(pid, greeting), self._settings, heritage)
                living = {birth for _, birth in self._processes}
                for birth in [each for each in self._heritages if each not in living][:-_HERITAGES_KEPT]:
                    del self._heritages[birth]
            return self._processes[key]

    def _watch(self) -> None:
        """Sockets do not tell when a process ends: its threads come and go, and its children have copies."""
        while not self._closed.wait(_SECONDS_BETWEEN_ROLL_CALLS):
            for key, process in list(self._processes.items()):
                if not process.client.is_alive():
                    self._end(key)

    def _end(self, key: tuple[int, int]) -> None:
        with self._lock:
            process = self._processes.pop(key)
        try:
            process.end()
        except Exception as error:
            process.as_api_error(error)
