"""A real Mosquitto, from mosquitto-test.conf, on a free loopback port."""

import getpass
import subprocess
from pathlib import Path

from .programs import free_port, require
from .server import Server

CONFIG = Path(__file__).parents[2] / "mosquitto-test.conf"


class Mosquitto(Server):
    """`with Mosquitto(tmp_path) as broker`, then `broker.url`. `restart()` is kill -9, so it comes back empty.

    `settings` replace or add to the file's, and None leaves one at Mosquitto's default.
    `logins` maps users to passwords, and `acl` is the text of an ACL file.
    """

    def __init__(self, folder, *, logins=None, acl=None, **settings):
        folder, port = Path(folder) / "mosquitto", free_port()
        folder.mkdir(parents=True, exist_ok=True)
        if logins:
            passwords = folder / "passwords"
            passwords.write_text("".join(f"{user}:{password}\n" for user, password in logins.items()))
            subprocess.run([require("mosquitto_passwd"), "-U", passwords], check=True, capture_output=True)
            settings["password_file"] = passwords
        if acl:
            (folder / "acl").write_text(acl)
            settings["acl_file"] = folder / "acl"
        given = dict(line.split(" ", 1) for line in CONFIG.read_text().splitlines() if line and line[0] != "#")
        # Started by root, it would become a user who cannot read the folder.
        given |= {"listener": given["listener"].replace("1883", str(port)), "user": getpass.getuser(), **settings}
        lines = [f"{name} {value}\n" for name, value in given.items() if value is not None]
        (folder / "mosquitto.conf").write_text("".join(lines))
        super().__init__(folder, [require("mosquitto"), "-c", "mosquitto.conf"], port)
        self.url = f"{'mqtts' if 'certfile' in settings else 'mqtt'}://127.0.0.1:{port}"
