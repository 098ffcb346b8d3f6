import socket

from habitd.daemon.cli.demo.story import free_port


def test_a_free_port_is_not_given_twice_and_can_be_listened_on():
    ports = [free_port() for _ in range(500)]  # by chance alone, over a dozen would repeat
    assert len(set(ports)) == len(ports)
    with socket.create_server(("127.0.0.1", ports[0])) as server:
        assert server.getsockname()[1] == ports[0]
