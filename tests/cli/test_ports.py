import socket

from stoker_cli.stack.servers import free_port


def test_a_port_is_not_given_out_again_before_its_server_has_started():
    # Linux chooses at random among 7,058, so 500 unreserved ports would hold about 18 pairs.
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    assert free_port(ports[0]) == ports[0]
    with socket.create_server(("127.0.0.1", ports[0])):
        assert free_port(ports[0]) not in (0, ports[0])
