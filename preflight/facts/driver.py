"""Facts about NVIDIA's kernel modules."""

from __future__ import annotations

import re

from preflight.facts.fact import fact
from preflight.facts.system import Boot, Part
from preflight.model.gaps import Absent, maybe
from preflight.model.nvidia import UNNAMED_FILE, ModuleOption
from preflight.model.repair import OWN_FILE

_HMM_OFF = "nvidia_uvm.uvm_disable_hmm"


def c_integer(text: str) -> int | None:
    """Return the number as strtoul() with base 0 reads it, or None if it is not a number."""
    try:
        return int(text, 8 if text.startswith("0") and text.isdigit() else 0)
    except ValueError:
        return None


def parse_registry(text: str) -> dict[str, int]:
    """Parse RegistryDwords as rm_parse_option_string() in osapi.c does, dropping bad entries."""
    registry = {}
    for entry in text.replace(" ", "").split(";"):
        key, _, written = entry.partition("=")
        value = c_integer(written)
        if value is not None:
            registry[key.lower()] = value
    return registry


def _is_same_value(configured: str, loaded: str, key: str) -> bool:
    """Return whether two spellings of a module option's value mean the same."""
    if key == _HMM_OFF:  # a boolean, which the bare name switches on
        return (configured.lower() in ("", "1", "y", "on")) == (loaded == "1")
    if configured.replace(" ", "") == loaded.replace(" ", ""):
        return True
    number = c_integer(configured)
    return number is not None and number == c_integer(loaded)


class DriverFacts(Part):
    """The loaded NVIDIA driver."""

    def _require_nvml_answer(self) -> None:
        """Raise unless NVML gave an answer, even if that was only a version mismatch."""
        nvml = self.raw.nvml
        if not (nvml.mismatch or nvml.enumerated or nvml.driver_version):
            raise self.raw.unknown("nvml")

    @fact
    def version(self) -> str:
        """The version of NVIDIA's kernel module."""
        return self.need(self.raw.driver.version or self.raw.nvml.driver_version, "version")

    @fact
    def library_versions(self) -> list[str]:
        """The distinct versions of NVML and libcuda, as far as they are known."""
        versions = {self.raw.nvml.driver_version, self.raw.driver.libcuda_version}
        return self.need(sorted(filter(None, versions)) or None, "nvml")

    @fact
    def nvml_refused(self) -> bool:
        """Whether NVML refused to start because its version is not the kernel module's."""
        self._require_nvml_answer()
        return self.raw.nvml.mismatch

    @fact
    def fails_in_container(self) -> bool:
        """Whether a paste shows nvidia-smi failing inside a container."""
        if self.raw.nvml.fails_in_container is None:
            self._require_nvml_answer()
            raise Absent("nvidia-smi was not run in a container.")
        return self.raw.nvml.fails_in_container

    @fact
    def unreachable(self) -> bool:
        """Whether nvidia-smi failed to reach the kernel module."""
        if not self.raw.nvml.no_driver:
            self._require_nvml_answer()
        return self.raw.nvml.no_driver

    @fact
    def library_missing(self) -> bool:
        """Whether nvidia-smi failed to find libnvidia-ml."""
        if not self.raw.nvml.no_library:
            self._require_nvml_answer()
        return self.raw.nvml.no_library

    @fact
    def flavour(self) -> str:
        """Which of NVIDIA's kernel modules is loaded: open or proprietary."""
        blackwell = any(gpu.architecture == "Blackwell" for gpu in self.raw.nvml.gpus)
        # Only the open module brings a Blackwell GPU up.
        return self.need(self.raw.driver.flavour or ("open" if blackwell else None), "version")

    @fact
    def params(self) -> dict[str, str]:
        """The parameters of the loaded nvidia module, without the NVreg_ prefix."""
        return self.need(self.raw.driver.params, "params")

    @fact
    def registry(self) -> dict[str, int]:
        """The entries of RegistryDwords that the driver accepts, with keys in lower case."""
        return parse_registry(self.need(self.params.get("RegistryDwords"), "params"))

    @fact
    def hmm(self) -> bool:
        """Whether nvidia_uvm may use heterogeneous memory management."""
        if self.raw.driver.hmm is None and "nvidia_uvm" in self.raw.lacks:
            raise Absent("nvidia_uvm is not loaded yet.")
        return self.need(self.raw.driver.hmm, "sysfs")

    def _configured(self) -> dict[str, str]:
        """Return the options that the next load of the driver will get, by `module.name`.

        The last setting wins, and the kernel command line comes after modprobe.d.
        """
        options = self.need(self.raw.driver.modprobe, "modprobe")
        values = {f"{option.module}.{option.name}": option.value for option in options}
        return values | (maybe(lambda: Boot(self.raw).values) or {})

    @fact
    def next_registry(self) -> dict[str, int]:
        """The entries of RegistryDwords that the next load of the driver will get."""
        return parse_registry(self._configured().get("nvidia.NVreg_RegistryDwords", ""))

    @fact
    def next_hmm(self) -> bool:
        """Whether the next load of nvidia_uvm may use heterogeneous memory management."""
        return _is_same_value(self._configured().get(_HMM_OFF, "0"), "0", _HMM_OFF)

    @fact
    def stale_options(self) -> list[str]:
        """The module options whose loaded value is not what modprobe.d and the command line say."""
        configured = {"nvidia.NVreg_RegistryDwords": ""} | self._configured()
        pasted = []
        for option in self.raw.driver.modprobe or ():
            key = f"{option.module}.{option.name}"
            if self.raw.repairs and re.fullmatch(OWN_FILE, option.file):
                configured.pop(key, None)  # `fix` wrote it, and the rule that it repairs reports it
            if option.file == UNNAMED_FILE:
                pasted.append((key, option.value))  # without file names, any line could be the last
        loaded = {f"nvidia.NVreg_{name}": value for name, value in self.params.items()}
        if self.raw.driver.hmm is not None:
            loaded[_HMM_OFF] = "0" if self.raw.driver.hmm else "1"
        stale = [
            f'{key.partition(".")[2]} is "{loaded[key]}", configured as "{value}"'
            for key, value in dict.fromkeys([*configured.items(), *pasted])
            if key in loaded and not _is_same_value(value, loaded[key], key)
        ]
        unread = any(key.startswith("nvidia.NVreg_") and key not in loaded for key in configured)
        if unread and self.raw.driver.some_params and not stale:
            raise self.raw.unknown("params")
        return stale

    def _registry_lines(self) -> list[ModuleOption]:
        """Return the lines of modprobe.d that set NVreg_RegistryDwords, in the order of reading."""
        options = self.need(self.raw.driver.modprobe, "modprobe")
        return [option for option in options if option.name == "NVreg_RegistryDwords"]

    @fact
    def lost_registry_keys(self) -> list[str]:
        """The NVreg_RegistryDwords keys that a line in modprobe.d sets and the last line lacks."""
        lines = [parse_registry(line.value) for line in self._registry_lines()]
        return sorted({key for line in lines for key in line if key not in lines[-1]})

    @fact
    def outdated_registry_keys(self) -> list[str]:
        """The NVreg_RegistryDwords keys that the site has changed since `fix` copied them."""
        if not self.raw.repaired_registry:
            return []
        lines = self._registry_lines()
        site_lines = [line for line in lines if not re.fullmatch(OWN_FILE, line.file)]
        if not lines or lines[-1] in site_lines:
            return []  # only the last line takes effect, and `fix` did not write it
        site_keys = parse_registry(site_lines[-1].value) if site_lines else {}
        expected = site_keys | parse_registry(self.raw.repaired_registry)
        written = parse_registry(lines[-1].value)
        return sorted(key for key in written | expected if written.get(key) != expected.get(key))

    @fact
    def registry_files(self) -> list[str]:
        """The file of each line in modprobe.d that sets NVreg_RegistryDwords."""
        return [line.file for line in self._registry_lines()]
