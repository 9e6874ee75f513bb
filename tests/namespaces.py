"""Hosts in network namespaces, on a bridge of their own."""

import os
import shutil
import subprocess


def ip(*arguments):
    subprocess.run(["ip", *map(str, arguments)], check=True, capture_output=True)


def can_make_namespaces():
    return (
        bool(shutil.which("ip")) and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    )


class Network:
    """Host n has the address PREFIX.n, from the range that is reserved for tests. The test itself is host 254."""

    def __init__(self):
        self._name, self._hosts = f"cv{os.getpid()}", []
        self.prefix = f"198.{18 + os.getpid() // 256 % 2}.{os.getpid() % 256}"
        # The bridge has a namespace of its own, so the hosts' traffic never crosses this machine's network.
        ip("netns", "add", self._name)
        ip("-n", self._name, "link", "add", "hub", "up", "type", "bridge")
        ip("link", "add", self._name, "up", "type", "veth", "peer", "name", "test", "netns", self._name)
        ip("-n", self._name, "link", "set", "test", "master", "hub", "up")
        ip("address", "add", f"{self.prefix}.254/24", "dev", self._name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        ip("link", "delete", self._name)
        for namespace in (*self._hosts, self._name):
            ip("netns", "delete", namespace)

    def on(self, number):
        """The words that run a command on that host."""
        if (host := f"{self._name}h{number}") not in self._hosts:
            ip("netns", "add", host)
            ip("-n", self._name, "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", host)
            self._hosts.append(host)
            ip("-n", self._name, "link", "set", host, "master", "hub", "up")
            ip("-n", host, "address", "add", f"{self.prefix}.{number}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", host, "link", "set", device, "up")
        return ["ip", "netns", "exec", host]

    def set_connected(self, number, connected):
        """Off the bridge, its packets just vanish."""
        ip(
            "-n",
            self._name,
            "link",
            "set",
            f"{self._name}h{number}",
            *(["master", "hub"] if connected else ["nomaster"]),
        )

    def hide(self, number, *others):
        """Host `number` can no longer reach those others."""
        self.on(number)
        for other in others:
            ip("-n", f"{self._name}h{number}", "route", "add", "blackhole", f"{self.prefix}.{other}")
