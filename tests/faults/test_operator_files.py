import subprocess

import pytest
from pwdlib.hashers.argon2 import Argon2Hasher

from tests.support.mqtt import Client, Refused
from tests.support.programs import require
from tests.support.server import Server

from .load import APP


async def test_a_password_file_saved_on_windows_admits_its_first_user(tmp_path):
    line = f"josé:{Argon2Hasher(time_cost=1, memory_cost=64).hash('secret')}\r\n"
    (tmp_path / "passwords").write_text(line, encoding="utf-8-sig")
    with Server.serve(tmp_path, APP, "--passwords", "passwords") as server:
        await (await Client.connect(server.port, login=("josé", "secret"))).disconnect()
        with pytest.raises(Refused):
            await Client.connect(server.port, login=("josé", "wrong"))
    subprocess.run([require("mqttflow"), "passwd", tmp_path / "passwords", "josé", "--delete"], check=True)
    assert (tmp_path / "passwords").read_bytes() == b""


def test_a_configuration_with_a_section_twice_is_refused(tmp_path):
    (tmp_path / "twice.yaml").write_text("plugins:\n  some.Acl: {}\nplugins: {}\n")
    server = Server.serve(tmp_path, APP, "--config", "twice.yaml").launch()
    assert server.wait() != 0
    assert "line 3 repeats the key 'plugins'" in server.log
