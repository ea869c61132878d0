import socket

HOST = "127.0.0.1"


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]
