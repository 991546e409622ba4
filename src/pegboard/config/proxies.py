"""Choosing the proxy for a request, from the environment variables as desktops and shells really set them."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from pegboard.errors import ConfigError

# GNOME writes socks://. That becomes socks5h, where the proxy resolves names, as this machine may be unable to.
_SCHEMES = {"http": "http", "https": "https", "socks": "socks5h", "socks5": "socks5", "socks5h": "socks5h"}


def proxy_for(url: str) -> str | None:
    """Return the proxy for a URL in a form that httpx accepts, or None to connect directly.

    This machine is always reached directly. Raises `ConfigError` only if the proxy that this URL needs is unusable.
    """
    target, proxies = urlsplit(url), getproxies()
    scheme = target.scheme if proxies.get(target.scheme) else "all"
    proxy, host = proxies.get(scheme, "").strip(), target.hostname or ""
    if not proxy or _is_this_machine(host) or _is_exempt(host, target.port, proxies.get("no", "")):
        return None
    kind, _, address = proxy.rpartition("://")
    with suppress(KeyError, ValueError):
        usable = urlsplit(f"{_SCHEMES[kind.lower() or 'http']}://{address}")
        if usable.hostname and usable.port != 0:
            return usable.geturl()
    # The value may hold a password, so it is not shown.
    raise ConfigError(f"{scheme.upper()}_PROXY is not a usable proxy. Write http://HOST:PORT or socks5://HOST:PORT.")


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    # The standard library knows names, ports and the system's own list, but not ranges or `*.example.com`.
    for entry in no_proxy.lower().replace(",", " ").replace(";", " ").split():
        if entry in ("*", host) or (entry.startswith("*.") and host.endswith(entry[1:])):
            return True
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.replace("[", "").replace("]", ""), strict=False):
                return True
    return bool(proxy_bypass(f"{host}:{port}" if port else host))
