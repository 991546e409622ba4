"""A real redis-server on loopback."""

import subprocess

from support.outside import free_port, listening, program, wait_until


class RedisServer:
    """`with RedisServer() as redis:` gives `.url`. After `stop()`, `start()` brings it back empty, on the same port."""

    def __init__(self, password=None):
        self.port, self.password = free_port(), password
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--requirepass", self.password] if self.password else []
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, "redis-server did not start"
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
