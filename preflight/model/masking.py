"""Keep credentials out of the text that a record holds.

A record is saved in world-readable reports and in snapshots, so a credential is masked as it is
read. There are two ways to do that. A variable has a known form, and whatever does not fit that
form is masked. The kernel command line can hold anything, so there the credentials are looked for.
"""

import functools
import re
from collections.abc import Iterable, Mapping

from preflight.engines.registry import ENGINES

MASK = "***"

# The forms that a value can have.
_NUMBER_OR_SWITCH = r"[+-]?[0-9]{0,12}|0[xX][0-9a-fA-F]{1,8}|(?i:true|false|yes|no|on|off|y|n)"
_WORD = r"[A-Za-z0-9_-]{0,16}"  # PCI_BUS_ID
_WORDS = r"\^?(([A-Za-z_]{1,16}[0-9]{0,3}|[0-9]{1,3})([,;:] ?\^?|$)){0,24}"  # allreduce:Ring;^NVLS
_PATH = r"[\w.+@-]{0,255}(/[\w.+@-]{0,255}){1,32}|[\w.-]{1,64}\.xml|"
_VERSION = r"[0-9]{1,4}(\.[0-9]{1,4}){0,3}([+-][\w.+-]{1,20})?"
_DEVICE = (
    r"([a-z.]{1,40}/[a-z]{1,20}=)?"  # a CDI name, such as nvidia.com/gpu=0
    r"(all|some|none|void|NoDevFiles|-?[0-9]{1,5}(:[0-9]{1,3})?"
    r"|([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]"
    r"|(MIG-)?(GPU-|MIG-)([0-9a-fA-F-]{1,36}|redacted)(/[0-9]{1,3}){0,2}|redacted)"
    r"|/dev/null|/dev/nvidia[0-9]{1,3}|(/var)?/run/nvidia-container-devices"
)
_DEVICES = rf"[, ]*(({_DEVICE})([, ]+|$))*"

# The variables that bear on GPUs, each with the form of its value. Beside these and the engines'
# own, no variable is kept.
_VARIABLES = {
    r"(CUDA|NVIDIA)_VISIBLE_DEVICES": _DEVICES,
    r"CUDA_DEVICE_ORDER|NCCL_(P2P|NET_GDR)_LEVEL": _WORD,
    r"NCCL_(GRAPH|TOPO)_FILE": _PATH,
    r"NCCL_(ALGO|PROTO)": _WORDS,
    r"NCCL_VERSION": _VERSION,
    r"CUDA_DEVICE_MAX_CONNECTIONS|NCCL_(P2P|IB|SHM)_DISABLE|NCCL_(MIN|MAX)_NCHANNELS"
    r"|NCCL_CUMEM_(HOST_)?ENABLE": _NUMBER_OR_SWITCH,
}

# One part of a kernel argument's name, as in rd.iscsi.password or HF_TOKEN.
_SECRET_PART = (
    r"\w*(pass(word|wd|phrase|code)?|pwd?|secret|token|credential)s?[0-9]?"
    r"|\w*keys?|psk|pin|auth|otp"
)
# The same for a name whose value is text for another program, which can hold anything.
_OPAQUE_NAMES = r"systemd\.(setenv|run)|cc:.*"
# These match only a value with a colon, so other values skip them.
_IN_A_URL = (
    (r"(://)[^\"]*(@)", rf"\1{MASK}\2"),  # scheme://user:password@host
    (r"^([A-Za-z][\w.-]*:)(?!//)[^\"]+(@)", rf"\1{MASK}\2"),  # user:password@host
    (r"(\biscsi:)[^\"]+(@)", rf"\1{MASK}\2"),  # dracut's iscsi:user:password@host
    (r"(://[^?\"]*\?)[^\"]+", rf"\1{MASK}"),  # the query of a signed URL
)
_IN_ANY_VALUE = (
    (r"(?i)((?:password|passwd|pass|secret|token|key)[=:])[^,;\"]+", rf"\1{MASK}"),
    (r"\b(hf_|gh[pousr]_|sk-|nvapi-|tskey-|glpat-)[\w-]{16,}", MASK),
)


def _fitted(value: str, form: str) -> str:
    """Return the value if it has the form. Otherwise mask it, apart from a first word that fits.

    A misquoted line such as NCCL_P2P_LEVEL="SYS HF_TOKEN=..." so becomes `SYS ***`, which still
    shows that the value is wrong, and why.
    """
    # Quotes that an env file has kept are a common mistake, and worth showing.
    if len(value) <= 1 << 16 and re.fullmatch(form, value.strip("\"' "), re.ASCII):
        return value
    first_word = "".join(value[:4096].split()[:1])
    if first_word and re.fullmatch(form, first_word, re.ASCII):
        return f"{first_word} {MASK}"
    return MASK


def _form_of(name: str) -> str | None:
    """Return the form of a variable's value, or None if the variable is not kept."""
    for spec in ENGINES.values():
        if name in spec.words:
            return _WORD
        if name in spec.switches or any(name == backend.variable for backend in spec.backends):
            return _NUMBER_OR_SWITCH
    return next((form for names, form in _VARIABLES.items() if re.fullmatch(names, name)), None)


def kept_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that bear on GPUs, and mask any value of the wrong form."""
    kept = {}
    for name, value in sorted(env.items()):
        if name and (form := _form_of(name)):
            kept[name] = _fitted(value, form)
    return kept


def kept_devices(names: Iterable[str]) -> list[str]:
    """Return a container's GPUs, with every word that cannot name a GPU masked."""
    return [name if re.fullmatch(_DEVICE, name) else MASK for name in names]


def kept_version(text: str | None) -> str | None:
    """Return the text if it is a version number."""
    return text if text and re.fullmatch(_VERSION, text, re.ASCII) else None


def kept_path(text: str | None) -> str | None:
    """Return the text if it is an absolute path, and nothing more."""
    return text if text and text.startswith("/") and re.fullmatch(_PATH, text) else None


@functools.lru_cache(maxsize=4)  # each record that holds the command line masks it again
def mask_cmdline(cmdline: str) -> str:
    """Return a kernel command line with its credentials masked, and all else as it was."""
    # cloud-init's own configuration, which spans many words.
    cmdline = re.sub(r"(?<!\S)cc:.*?(end_cc|$)", f"cc:{MASK}", cmdline)
    return re.sub(r"""(?:='[^']*'|[^\s"]|"[^"]*(?:"|$))+""", _mask_argument, cmdline)


def _names_a_secret(name: str) -> bool:
    """Return whether a variable or a flag has a name such as HF_TOKEN, --api-key or --header."""
    parts = re.split(r"[._-]", name.lower())
    return any(re.fullmatch(f"{_SECRET_PART}|headers?", part) for part in parts)


def mask_setting(name: str, value: str) -> str:
    """Return the value of any variable or flag, masked if it could be a credential."""
    if re.fullmatch(r"[0-9]{0,6}", value):  # as in --max-num-batched-tokens
        return value
    if _names_a_secret(name) or re.search(r"(?i)\b(authorization|bearer|cookie)\b", value):
        return MASK
    if re.search(r"(?i)(password|secret|token|key)\W*[\"']\s*:", value):  # a key in JSON
        return MASK
    return _mask_inside(value)


def _mask_inside(value: str) -> str:
    """Mask the credentials that are only a part of a value."""
    patterns = (*_IN_A_URL, *_IN_ANY_VALUE) if ":" in value else _IN_ANY_VALUE
    for pattern, replacement in patterns:
        value = re.sub(pattern, replacement, value)
    return value


def mask_arguments(words: Iterable[str]) -> list[str]:
    """Return a program's arguments, with the value of each flag masked as `mask_setting` does."""
    masked = []
    flag = ""
    awaits_a_secret = False
    for word in words:
        # A key can start with a dash. No short flag is as long as a key.
        is_a_secret = awaits_a_secret and not word.startswith("--") and len(word) > 6
        if word.startswith("-") and not is_a_secret:
            flag, equals, value = word.partition("=")
            masked.append(flag + equals + mask_setting(flag, value))
            awaits_a_secret = not equals and _names_a_secret(flag)
        else:
            masked.append(mask_setting(flag, word))
            awaits_a_secret = False
    return masked


def _mask_argument(match: re.Match[str]) -> str:
    """Return one kernel argument, with any credential in it masked."""
    name, equals, value = match[0].partition("=")
    if not equals:
        name, value = "", name
    bare_name = name.lstrip('"')
    parts = re.split(r"[._/-]", bare_name.lower())
    is_secret = any(re.fullmatch(_SECRET_PART, part) for part in parts)
    is_a_switch = value in ("", "0", "1", "on", "off")
    if (is_secret and not is_a_switch) or re.fullmatch(_OPAQUE_NAMES, bare_name):
        return f"{bare_name}={MASK}"
    if len(value) > 4096:  # longer than any kernel takes, and slow to search
        return f"{bare_name}{equals}{MASK}"
    return f"{name}{equals}{_mask_inside(value)}"
