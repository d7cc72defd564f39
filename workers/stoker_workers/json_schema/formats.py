"""The values of `format` that are known, each as a pattern for the whole string."""

_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = rf"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_CLOCK}:[0-5]\d(\.\d+)?(Z|[+-]{_CLOCK})"
_SECONDS = r"\d+(\.\d+)?S"
_HOURS = rf"T(\d+H(\d+M)?({_SECONDS})?|\d+M({_SECONDS})?|{_SECONDS})"
_HEX = "[0-9A-Fa-f]"
_LABEL = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_POINTER = "(/([^/~]|~[01])*)*"
_IN_URI = rf"([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})*"
_AFTER_SCHEME = rf"(//\[[0-9A-Fa-f:.]+\])?{_IN_URI}(#{_IN_URI})?"
_SCHEME = "[A-Za-z][A-Za-z0-9+.-]*:"


def _groups(least: int, most: int) -> str:
    """Of an IPv6 address, with colons between them."""
    group = f"{_HEX}{{1,4}}"
    return f"({group}(:{group}){{{max(least - 1, 0)},{most - 1}}}){'' if least else '?'}" if most else ""


def _uuid(version: str, variant: str) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


_IPV6 = "|".join(
    [
        _groups(8, 8),
        *(f"{_groups(before, before)}::{_groups(0, 7 - before)}" for before in range(8)),
        f"::([Ff]{{4}}:)?{_IPV4}",
    ]
)
_WHOLE = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P((\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_HOURS})?|{_HOURS}|\d+W)",
    "email": rf"{_ATOM}(\.{_ATOM})*@{_LABEL}(\.{_LABEL})+",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
    "uri": _SCHEME + _AFTER_SCHEME,
    "uri-reference": f"({_SCHEME})?{_AFTER_SCHEME}",
    "uri-template": r"""([^\x00-\x20"'<>\\^`{|}]|\{[+#./;?&]?[\w%.,:*]+\})*""",
    "uuid": _uuid(_HEX, _HEX),
    # Pydantic's.
    **{f"uuid{version}": _uuid(str(version), "[89ABab]") for version in range(1, 9)},
}
FORMATS = {name: f"^({pattern})$" for name, pattern in _WHOLE.items()}
