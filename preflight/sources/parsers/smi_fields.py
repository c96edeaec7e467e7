"""Fill in a GPU's fields from the keys of nvidia-smi's text or XML, in any driver's version."""

import functools
import re
from collections.abc import Callable

from preflight.model.nvidia import CLOCK_REASONS, WORKING, NvmlGpu
from preflight.sources.parsers.text import plain_name

# Both forms are flattened to keys in lower case: `name`, and `section/name`.
Values = dict[str, str]

_NOT_OFFERED = ("n/a", "not supported", "requested functionality has been deprecated")
_REASON_STATES = ("Active", "Not Active", "N/A", "Requested functionality has been deprecated")


def is_whole_value(text: str) -> bool:
    """Return whether a value is evidently not cut off: it ends in a unit, or is a known word."""
    return bool(
        re.fullmatch(
            r"[\d.]+ ?(x|%|MiB|MHz|W|C)|P?\d|Yes|No|None|N/A|(Not )?Active|(En|Dis)abled"
            r"|In Progress|Completed|Success",
            text,
        )
    )


@functools.lru_cache(maxsize=256)  # GPUs repeat each other's values
def _number(text: str) -> float | None:
    """Return the number in a value such as "140.2 W", "16x" or "P0"."""
    match = re.fullmatch(r"P?(\d{1,12}(?:\.\d+)?) ?(?:x|%|MiB|MHz|W|C)?", text)
    return float(match[1]) if match else None


def _integer(text: str) -> int | None:
    value = _number(text)
    return None if value is None else int(value)


def _flag(text: str) -> bool | None:
    return {"enabled": True, "yes": True, "disabled": False, "no": False}.get(text.lower())


def _device_id(text: str) -> int | None:
    """Return the PCI device ID in "0x2BB510DE", which ends with NVIDIA's vendor ID."""
    match = re.fullmatch(r"(?:0x)?([0-9A-Fa-f]{4})10DE", text)
    return int(match[1], 16) if match else None


def _needs_recovery(text: str) -> bool | None:
    return None if plain_name(text) is None else text not in ("None", "No")


def _fabric_state(text: str) -> str | None:
    return text.lower() if text.lower() in ("not started", "in progress", "completed") else None


def _power_keys(*names: str) -> str:
    """Return the keys for these power readings, in the text and the XML of old and new drivers."""
    keys = []
    for name in names:
        tag = name.replace(" ", "_")
        keys += [f"gpu power readings/{name}", f"power readings/{name}"]
        keys += [f"gpu_power_readings/{tag}", f"power_readings/{tag}"]
    return "|".join(keys)


# For each field of `NvmlGpu`, the function that converts its text, and the keys that can hold it,
# separated by "|". The first key with a value is used.
_FIELDS: dict[str, tuple[Callable[[str], object], str]] = {
    "name": (plain_name, "product name|product_name"),
    "device": (_device_id, "pci/device id|pci_device_id"),
    "uuid": (plain_name, "gpu uuid|uuid"),
    "minor": (_integer, "minor number|minor_number"),
    "vbios": (plain_name, "vbios version|vbios_version"),
    "architecture": (plain_name, "product architecture|product_architecture"),
    "memory_mib": (_integer, "fb memory usage/total|fb_memory_usage/total"),
    "bar1_mib": (_integer, "bar1 memory usage/total|bar1_memory_usage/total"),
    "gen": (_integer, "pcie generation/current|current_link_gen"),
    "max_gen": (_integer, "pcie generation/max|max_link_gen"),
    "width": (_integer, "link width/current|current_link_width"),
    "max_width": (_integer, "link width/max|max_link_width"),
    "replays": (_integer, "replays since reset|replay_counter"),
    "pstate": (_integer, "performance state|performance_state"),
    "utilization": (_integer, "utilization/gpu|gpu_util"),
    "memory_utilization": (_integer, "utilization/memory|memory_util"),
    "clock_mhz": (_integer, "clocks/graphics|clocks/graphics_clock"),
    "mem_clock_mhz": (_integer, "clocks/memory|clocks/mem_clock"),
    "temperature_c": (_integer, "gpu current temp|gpu_temp"),
    "slowdown_c": (_integer, "gpu slowdown temp|gpu_temp_slow_threshold"),
    "fabric_state": (_fabric_state, "fabric/state"),
    "multi_gpu_board": (_flag, "multigpu board|multigpu_board"),
    "max_clock_mhz": (_integer, "max clocks/graphics|max_clocks/graphics_clock"),
    "max_mem_clock_mhz": (_integer, "max clocks/memory|max_clocks/mem_clock"),
    "power_w": (_number, _power_keys("power draw", "average power draw")),
    "power_limit_w": (
        _number,
        _power_keys("requested power limit", "power limit", "current power limit"),
    ),
    "enforced_power_limit_w": (_number, _power_keys("current power limit", "enforced power limit")),
    "default_power_limit_w": (_number, _power_keys("default power limit")),
    "min_power_limit_w": (_number, _power_keys("min power limit")),
    "max_power_limit_w": (_number, _power_keys("max power limit")),
    "persistence": (_flag, "persistence mode|persistence_mode"),
    "ecc": (_flag, "ecc mode/current|current_ecc"),
    "mig": (_flag, "mig mode/current|current_mig"),
    "compute_mode": (plain_name, "compute mode|compute_mode"),
    "needs_recovery": (
        _needs_recovery,
        "gpu recovery action|gpu_recovery_action|reset required|reset_required",
    ),
}
# Each generation repairs memory in its own way, and one Yes among these is enough.
_REPAIRS = {
    "remap_pending": "remapped rows/pending|remapped_row_pending|retired pages/pending"
    "|pending page blacklist|pending_blacklist|pending_retirement|channel repair pending"
    "|channel_repair_pending|tpc repair pending|tpc_repair_pending",
    "remap_failed": "remapping failure occurred|remapped_row_failure|unrepairable memory"
    "|unrepairable_memory|sram threshold exceeded|sram_threshold_exceeded",
}
# The last of them to be printed: with one of these, none of the others is cut off.
_LAST_REPAIR_LINES = {
    "remap_pending": {"remapped rows", "remapped rows/pending", "remapped_row_pending"},
    "remap_failed": {"remapped rows", "remapping failure occurred", "remapped_row_failure"},
}
_LAST_ERROR_LINES = {"volatile/dram uncorrectable", "volatile/dram_uncorrectable"}
_OLD_ERROR_LINES = {"double bit/total", "double_bit/total"}
# A driver too old to print these does not have them.
_LATER_FIELDS = ("mig", "needs_recovery", "enforced_power_limit_w", "fabric_state")


def fill_gpu(gpu: NvmlGpu, values: Values, whole: bool) -> None:
    """Fill in the GPU's fields from its values.

    `whole` says that the GPU's text reaches its last section, the processes.
    """
    for field, (convert, keys) in _FIELDS.items():
        texts = [values[key] for key in keys.split("|") if key in values]
        offered = [text for text in texts if text.lower() not in _NOT_OFFERED]
        if offered:
            _set(gpu, field, convert(offered[0]), offered[0])
        elif texts or (whole and field in _LATER_FIELDS):
            gpu.unsupported.append(field)
    gpu.unsupported.append("clock_offset_mhz")  # NVML alone tells it
    answers = set(values.values())
    gpu.lost = "GPU is lost" in answers
    gpu.unpowered = "Insufficient External Power" in answers
    if "GPU requires reset" in answers:
        gpu.needs_recovery = True
    mode = values.get("virtualization mode") or values.get("virtualization_mode") or ""
    gpu.in_guest = mode.lower() in ("pass-through", "vgpu")
    gpu.vgpu = mode.lower() == "vgpu" if plain_name(mode) else None
    if gpu.utilization is not None:
        gpu.busy_share = float(gpu.utilization >= WORKING)
    _fill_related(gpu, values)
    _fill_reasons(gpu, values)
    _fill_memory_health(gpu, values, whole)


def _fill_memory_health(gpu: NvmlGpu, values: Values, whole: bool) -> None:
    """Fill in the count of uncorrected errors, and the state of the memory's repairs."""
    counters = [key for key in values if "uncorrectable" in key and key.startswith("volatile/")]
    ended = bool(values.keys() & (_LAST_ERROR_LINES | _OLD_ERROR_LINES) or (whole and counters))
    texts = _offered(values, [*counters, *_OLD_ERROR_LINES])
    _fill_sum(gpu, "uncorrected_errors", texts, _integer, ended)
    for field, keys in _REPAIRS.items():
        ended = whole or not _LAST_REPAIR_LINES[field].isdisjoint(values)
        _fill_sum(gpu, field, _offered(values, keys.split("|")), _flag, ended)


def _fill_related(gpu: NvmlGpu, values: Values) -> None:
    """Fill in the fields that are worked out from several lines."""

    def figure(*keys: str) -> int | None:
        text = next((values[key] for key in keys if values.get(key)), "")
        found = re.fullmatch(r"(-?\d{1,5}) ?(C|MHz)", text)
        return int(found[1]) if found else None

    def clocks(section: str) -> tuple[int | None, int | None]:
        tag = section.replace(" ", "_")
        graphics = figure(f"{section}/graphics", f"{tag}/graphics_clock")
        memory = figure(f"{section}/memory", f"{tag}/mem_clock")
        return graphics, memory

    # Since Ada, thresholds are given as margins: the degrees left, and those left at slowdown.
    left = figure("gpu t.limit temp", "gpu_temp_tlimit")
    at_slowdown = figure("gpu slowdown t.limit temp", "gpu_temp_slow_tlimit_threshold")
    if gpu.temperature_c and left is not None and at_slowdown is not None:
        gpu.slowdown_c = max(gpu.temperature_c + left - at_slowdown, 0)
    now, default = clocks("applications clocks"), clocks("default applications clocks")
    if now[0] and default[0]:
        gpu.default_app_clocks = now == default
    status = _offered(values, ["fabric/status"])
    if gpu.fabric_state == "completed" and status and status[0] != "Success":
        gpu.fabric_state = "failed"


def _offered(values: Values, keys: list[str]) -> list[str]:
    """Return the values of those keys that are present, without the likes of "N/A"."""
    texts = [values[key] for key in keys if key in values]
    return [text for text in texts if text.lower() not in _NOT_OFFERED]


def _set(gpu: NvmlGpu, field: str, value: object, text: str) -> None:
    """Set the field. If the text gave no value, record the text as the field's error."""
    if value is None:
        gpu.errors[field] = f"nvidia-smi printed: {text[:60] or 'nothing'}"
    setattr(gpu, field, value)


def _fill_sum(
    gpu: NvmlGpu, field: str, texts: list[str], convert: Callable[[str], int | None], ended: bool
) -> None:
    """Set a field to the sum of several counts, or to whether any of several flags is set.

    Some of the lines are enough to show a fault. To show health, they must all be readable, and
    their section must have `ended`.
    """
    found = [convert(text) for text in texts]
    total = sum(value or 0 for value in found)
    if total or (found and ended and None not in found):
        setattr(gpu, field, bool(total) if convert is _flag else total)
    elif None in found:
        _set(gpu, field, None, texts[found.index(None)])
    elif ended:
        gpu.unsupported.append(field)


@functools.cache
def _reason_keys() -> dict[str, int]:
    """Return the bit of each clock event reason, by each key that a driver can give it."""
    bits = {}
    for name, bit in CLOCK_REASONS.items():
        tag = name.replace(" ", "_").replace("idle", "gpu_idle")
        for kind in "event", "throttle":
            bits[f"clocks {kind} reasons/{name}"] = bit
            bits[f"clocks_{kind}_reason_{tag}"] = bit
    return bits


def _fill_reasons(gpu: NvmlGpu, values: Values) -> None:
    """Fill in the bit masks of the clock event reasons that are active, and that are unread."""
    states = {bit: values[key] for key, bit in _reason_keys().items() if key in values}
    if not states:
        return
    if set(states.values()) == {"N/A"}:
        gpu.unsupported.append("reasons")
        return
    gpu.reasons = [sum(bit for bit, state in states.items() if state == "Active")]
    # An older driver prints fewer reasons, which is no gap once the list is known to have ended.
    ended = not any("reason" in key for key in list(values)[-2:])
    unread = [bit for bit in CLOCK_REASONS.values() if bit not in states and not ended]
    damaged = [bit for bit, state in states.items() if state not in _REASON_STATES]
    gpu.unread_reasons = sum(unread + damaged)
    if damaged:
        gpu.errors["reasons"] = f"nvidia-smi printed: {states[damaged[0]][:60]}"
