"""A disk with a write cache, served to QEMU over NBD. A power cut keeps only some of what was not flushed."""

import mmap
import socket
import struct
import threading

OPTION_MAGIC, OPTION_REPLY_MAGIC, REPLY_MAGIC = 0x49484156454F5054, 0x3E889045565A9, 0x67446698
FIXED_NEWSTYLE, EXPORT_NAME, UNSUPPORTED = 1, 1, 1 << 31 | 1
HAS_FLAGS, TAKES_FLUSH = 1, 4
READ, WRITE, FLUSH = 0, 1, 3
BLOCK = 4096


class Disk:
    def __init__(self, image, path, random):
        with open(image, "r+b") as file:
            self.content = mmap.mmap(file.fileno(), 0)
        self.random = random
        # What the platter has of each block that is written and not flushed.
        self.durable = {}
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()

    def power_on(self):
        self.server = threading.Thread(target=self.serve, daemon=True)
        self.server.start()

    def lose_power(self):
        """For after the guest is killed. Gives the number of blocks that are lost."""
        self.server.join()
        share = self.random.choice([0.5, 1])
        lost = [block for block in self.durable if self.random.random() < share]
        for block in lost:
            self.content[block : block + BLOCK] = self.durable[block]
        self.durable.clear()
        return len(lost)

    def serve(self):
        connection, _ = self.listener.accept()
        with connection, connection.makefile("rb") as reader:
            try:
                self.negotiate(connection, reader)
                while True:
                    _, _, kind, handle, offset, length = struct.unpack(">IHHQQI", reader.read(28))
                    answer = self.content[offset : offset + length] if kind == READ else b""
                    if kind == WRITE:
                        self.write(offset, reader.read(length))
                    elif kind == FLUSH:
                        self.durable.clear()
                    connection.sendall(struct.pack(">IIQ", REPLY_MAGIC, 0, handle) + answer)
            except (struct.error, ConnectionError):
                pass

    def negotiate(self, connection, reader):
        connection.sendall(b"NBDMAGIC" + struct.pack(">QH", OPTION_MAGIC, FIXED_NEWSTYLE))
        reader.read(4)
        while True:
            _, option, length = struct.unpack(">QII", reader.read(16))
            reader.read(length)
            if option == EXPORT_NAME:
                return connection.sendall(struct.pack(">QH124x", len(self.content), HAS_FLAGS | TAKES_FLUSH))
            connection.sendall(struct.pack(">QIII", OPTION_REPLY_MAGIC, option, UNSUPPORTED, 0))

    def write(self, offset, data):
        for block in range(offset // BLOCK * BLOCK, offset + len(data), BLOCK):
            self.durable.setdefault(block, self.content[block : block + BLOCK])
        self.content[offset : offset + len(data)] = data

    def close(self):
        self.listener.close()
