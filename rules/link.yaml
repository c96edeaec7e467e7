rules:
  - id: link.width
    title: Links run at full width
    each: link
    params: {fail_at: 4, idle_pstate: 5}
    let:
      expected: >-
        max(default(link.gpu_width, 0), default(link.max_width, 0),
            offered(host.declared.link_width, 0))
    require: >-
      link.width >= expected and link.width >= link.gpu_width
      and (not link.uplink or link.width >= 16 or link.width >= offered(link.max_width, 0))
    severity: warn
    transient: true
    escalate:
      - {when: link.width < host.declared.link_width, severity: fail}
      # A cloud wires its GPUs as it likes. Only a GPU that has less than its peers stands out.
      - {when: 'default(host.guest, False) and link.peer_width <= link.width', severity: info}
      - {when: 'default(host.guest, False)', severity: warn}
      # A GPU may drop lanes at idle. That excuses it only if its slot has them and its peers do too.
      - when: >-
          link.gpu.pstate >= idle_pstate and 0 < link.width < link.max_width
          and link.peer_width <= link.width
        severity: warn
      - {when: link.width <= fail_at, severity: fail}
    message: >-
      The {link.label} runs at x{link.width}, not x{expected}{', while other GPUs have x' +
      text(link.peer_width) if default(host.guest, False) and link.peer_width > link.width else
      ''}{', under load' if default(link.gpu.utilization >= 50, False) else ''}{', and has had ' +
      text(link.gpu.replays) + ' replays' if default(link.gpu.replays, 0) > 0 else ''}{'. The slot
      or ' + ('switch' if link.uplink else 'riser') + ' supports only x' + text(link.max_width) + ',
      but the GPU has ' + text(link.gpu_width) + ' lanes' if default(link.width >= link.max_width
      and link.width < link.gpu_width, False) else ''}
    why: >-
      The narrowest link limits the whole GPU group. On a dual-EPYC server, one root port set to x4
      cut copies between pairs from about 100 GB/s to 13-27. A link at x8 only warns, since some
      slots have only eight lanes.
    remedy: |
      Reseat the card and its cables, and check bifurcation in firmware. Waive this rule if the slot has fewer lanes by design. To see the links:
      $ sudo preflight topo
    lies_in: hardware
    workaround: >-
      Until then, {'serve without that GPU, or ' if link.peer_width > link.width else ''}move to another
      machine.
    causes:
      - symptoms: [slow]
        title: A link runs with fewer lanes than it should
        factor: expected / max(link.width, 1)
        effect: >-
          The narrowest link limits the whole GPU group. On a dual-EPYC server, one root port set to
          x4 cut copies between pairs from about 100 GB/s to 13-27.
        source: https://github.com/local-inference-lab/rtx6kpro/blob/88f3cd56f5ed/hardware/asus-esc8000a-e13p-broadcom-switches.md
        evidence:
          - standing: likely
            when: link.width <= fail_at
            text: >-
              x{link.width} carries 1/{expected // max(link.width, 1)} of the link's full bandwidth
          - {standing: shown, finding: probe.pair_bandwidth}
        anyone_can_test: true
        experiment: >-
          Run once on GPUs that are not behind that link, or swap the card with one in a good slot
          and see whether the narrow link follows the card.
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/pcie-bandwidth.md
      - https://github.com/local-inference-lab/rtx6kpro/blob/88f3cd56f5ed/hardware/asus-esc8000a-e13p-broadcom-switches.md

  - id: link.speed_loaded
    title: Links in use run at full speed
    each: link
    params: {busy: 50, busy_pstate: 2, fail_below: 2}
    when: >-
      link.uplink or (link.gpu.queried and offered(link.gpu.load.utilization >= busy
      and default(link.gpu.load.pstate, 0) <= busy_pstate, False))
    otherwise: The {link.label} was not seen under load
    require: link.loaded_gen >= link.max_gen
    severity: warn
    transient: true
    escalate:
      - {when: link.max_gen - link.loaded_gen >= fail_below, severity: fail}
    message: The {link.label} runs at Gen{link.loaded_gen}, but both ends support Gen{link.max_gen}
    why: >-
      Each generation lost halves the bandwidth. With Broadcom switches, an uplink at Gen2 cut
      traffic between chips from 95 to 14 GB/s, while pairs on one switch looked normal. Uplinks do
      not slow down at idle.
    remedy: |
      Check cables, retimers and the firmware's speed setting, then power-cycle. To see the links:
      $ sudo preflight topo
    reboot: true
    lies_in: hardware
    workaround: Until then, serve without that GPU, or move to another machine.
    causes:
      - symptoms: [slow]
        title: A link runs below its full speed
        standing: likely
        factor: 1 << max(link.max_gen - link.loaded_gen, 0)
        effect: >-
          Each PCIe generation lower halves the bandwidth. On a server with Broadcom switches, an
          uplink at Gen2 cut traffic between chips from 95 to 14 GB/s.
        source: https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/asus-esc8000a-e13p-broadcom-switches.md
        evidence:
          - {standing: shown, finding: probe.pair_bandwidth}
        settled_when: all(gpu.load.working_share > 0 for gpu in host.group.gpus)
        anyone_can_test: true
        experiment: Run once on GPUs that are not behind that link, and compare.
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/asus-esc8000a-e13p-broadcom-switches.md

  - id: link.speed_idle
    title: Idle GPU links show their full speed
    each: link
    where: not link.uplink
    params: {busy: 50, busy_pstate: 2}
    when:  >-
      not default(link.gpu.load.utilization >= busy
      and default(link.gpu.load.pstate, 0) <= busy_pstate, False)
    otherwise: The {link.label} was seen under load, and link.speed_loaded judges it
    require: link.gen >= link.max_gen
    severity: info
    message: >-
      The {link.label} runs at Gen{link.gen} of Gen{link.max_gen}; its speed under load is
      unverified
    why: >-
      A GPU normally slows its link at idle. Eight healthy GPUs in P8 all showed 2.5 GT/s,
      "downgraded".
    remedy: |
      Nothing to do. To verify the speed, check again while the server is under load:
      $ sudo preflight check --watch 30
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/logs/asus-report

  - id: link.speed_pinned_low
    title: No link is pinned below its full speed
    each: link
    params: {fail_below: 2}
    let:
      ceiling: min(link.target_gen, link.gen) if link.speed_locked else link.target_gen
    require: ceiling >= link.max_gen
    severity: warn
    escalate:
      - {when: link.max_gen - ceiling >= fail_below, severity: fail}
    message: >-
      The Link Control 2 register pins the {link.label} at Gen{ceiling}, but both ends support
      Gen{link.max_gen}
    why: >-
      Sources disagree on pinning a link's speed. It has stopped GPUs from dropping off the bus, but
      a udev rule that pinned too early left one GPU at Gen2 (about 8 of 64 GB/s) with nothing
      logged.
    remedy: |
      Remove the udev rule or firmware setting that pins the speed, and reboot. Pin a link only once it is at full speed. To find the rule:
      $ grep -rs setpci /etc/udev/rules.d /etc/systemd/system /etc/rc.local
    reboot: true
    lies_in: hardware
    causes:
      - symptoms: [slow]
        root: link.speed_loaded
        standing: likely
        factor: 1 << max(link.max_gen - ceiling, 0)
        settled_when: 'False'
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/pull/88
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/daily-summaries/2026-04/2026-04-14.md

  - id: link.flapping
    title: Links do not keep changing speed
    each: link
    params: {changes: 5, per_minute: 20}
    require: link.speed_changes < changes or link.speed_changes_per_minute < per_minute
    severity: info
    escalate:
      - {when: any(79 in gpu.xids for gpu in host.group.gpus), severity: warn}
    message: The {link.label} changed speed {link.speed_changes} times while it was watched
    repair:
      boot: [--mem-clocks=max]
      disputed: >-
        Locking the memory clocks is untested, and raises idle power. Run `check --watch 30` to see
        whether the link speeds stay steady.
    why: >-
      On an idle host with 17 Blackwell GPUs behind Microchip switches, 35 devices showed 1415 speed
      changes in two minutes, and none once the speed was locked in Link Control 2. Flapping is
      blamed for GPUs dropping off the bus, without proof, so this rule warns only after such a
      drop.
    remedy: |
      The reported fix is to lock each link once it is at full speed (locked too early, it stays slow). An untested alternative is to keep the GPU out of its idle state, at the cost of idle power:
      $ sudo preflight apply --mem-clocks max
    lies_in: hardware
    causes:
      - symptoms: [lost]
        root: link.port_pm
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/pull/88
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/daily-summaries/2026-04/2026-04-14.md
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/f5676fddc942/troubleshooting/pcie-link-speed-flapping-cpayne.md

  - id: link.aspm
    title: ASPM is off
    each: link
    require: not link.aspm
    severity: warn
    escalate:
      # This is the vendor's default. The reports of lockups come from hosts that serve over PCIe.
      - when: >-
          not default(any(79 in gpu.xids for gpu in host.group.gpus), False)
          and (default(host.guest, False) or not default(host.group.multi and host.group.pcie_traffic
          and not host.group.peer_traffic_in_doubt, True))
        severity: info
    message: The {link.label} has ASPM on (L0s or L1)
    repair:
      manual: Switch ASPM (Active State Power Management) off in firmware, for every slot and switch.
    why: >-
      A sleeping link must wake before each transfer. Lockups are reported with ASPM on, but only
      together with port power management.
    remedy: |
      Switch ASPM off in firmware. If Linux controls ASPM, this works at once (pcie_aspm=off does not):
      $ echo performance | sudo tee /sys/module/pcie_aspm/parameters/policy
    lies_in: hardware
    causes:
      - symptoms: [hang, lost]
        when: >-
          host.group.pcie_traffic or any(gpu.lost or 79 in gpu.xids for gpu in host.group.gpus)
        root: link.port_pm
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/troubleshooting/common-issues.md
      - https://github.com/torvalds/linux/blob/HEAD/Documentation/admin-guide/kernel-parameters.txt

  - id: link.port_pm
    title: PCIe ports are not allowed to suspend
    each: port
    when: not host.guest
    require: "'pcie_port_pm=off' in host.boot.options or not port.may_sleep"
    severity: warn
    escalate:
      # This is the vendor's default. The reports of lockups come from hosts that serve over PCIe.
      - when: >-
          not default(any(79 in gpu.xids for gpu in host.group.gpus), False)
          and (default(host.guest, False) or not default(host.group.multi and host.group.pcie_traffic
          and not host.group.peer_traffic_in_doubt, True))
        severity: info
    message: Port {port.address} may suspend (power/control is auto)
    repair:
      udev:
        - ACTION=="add|bind", SUBSYSTEM=="pci", ATTR{class}=="0x0604*", ATTR{power/control}="on"
      by_name_if_noted: true
    why: >-
      Surprise link-down errors and lockups are reported when a root port suspends during
      retraining. When a port wakes, the kernel also sets its ACS bits again, which can turn
      redirect back on.
    remedy: |
      Keep the ports awake until the next boot:
      $ echo on | sudo tee /sys/bus/pci/drivers/pcieport/*/power/control
    lies_in: system
    causes:
      - symptoms: [hang, lost]
        when: >-
          host.group.pcie_traffic or any(gpu.lost or 79 in gpu.xids for gpu in host.group.gpus)
        title: Links or ports may sleep
        effect: Lockups and surprise link-down errors are reported, with no controlled comparison.
        source: https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/troubleshooting/common-issues.md
        experiment: Boot once with pcie_port_pm=off, and with ASPM off in firmware.
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/troubleshooting/common-issues.md
      - https://github.com/torvalds/linux/blob/HEAD/drivers/pci/pci.c

  - id: link.errors
    title: Links are free of errors
    each: link
    params: {per_minute: 6}
    require: >-
      link.fatal_errors == 0 and link.nonfatal_errors == 0
      and offered(link.errors_per_minute, 0) < per_minute
    severity: warn
    escalate:
      - {when: link.fatal_errors > 0, severity: fail}
    message: >-
      On the {link.label}, {'AER has counted ' + link.error_totals if link.error_totals
      else 'the totals of AER are not known'}{', and AER or replay counters are rising'
      if default(link.errors_per_minute, 0) >= per_minute else ''}
    why: >-
      Hardware recovers from a correctable error; a non-fatal one fails a transaction, and a fatal
      one resets the link. With passive Gen5 adapters, prefill swung between 1638 and 819 tokens/s,
      and was steady at Gen4. One report found errors with cables over 30 cm and another found none
      at 80 cm, so trust the error counters, not the length.
    remedy: |
      Use a shorter cable or a retimer, improve cooling, or set the slot to Gen4. To see the errors:
      $ grep . /sys/bus/pci/devices/{link.address}/aer_dev_*
    lies_in: hardware
    workaround: Until then, serve without that GPU, or move to another machine.
    causes:
      - symptoms: [slow, hang, lost]
        title: A link has errors
        factor: 2
        effect: >-
          On one host with passive Gen5 adapters, prefill reportedly swung between 1638 and 819
          tokens/s.
        source: https://github.com/Visual-Synthesizer/rtx6kpro/blob/f5676fddc942/daily-summaries/2026-06/2026-06-29.md
        evidence:
          - {standing: likely, when: link.errors_per_minute >= per_minute, text: The link's error counters are rising now}
          - {standing: likely, when: link.fatal_errors > 0, text: A fatal error resets the link}
        experiment: Set that slot one generation lower in firmware, and see whether the errors stop.
    sources:
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/f5676fddc942/daily-summaries/2026-06/2026-06-29.md
      - https://github.com/torvalds/linux/blob/HEAD/drivers/pci/pcie/aer.c
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/daily-summaries/2026-05/2026-05-01.md
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/f5676fddc942/daily-summaries/2026-05/2026-05-24.md
      - https://github.com/torvalds/linux/blob/HEAD/Documentation/PCI/pcieaer-howto.rst

  - id: link.logged_errors
    title: No PCIe error is logged on a GPU's path
    each: host
    let:
      grave: "[error for error in host.pcie_errors if error.severity != 'correctable']"
      worst: (grave + host.pcie_errors)[0]
      more: '[error for error in host.pcie_errors if text(error) != text(worst)]'
    require: not host.pcie_errors
    severity: warn
    escalate:
      - {when: not grave, severity: info}
      # link.errors fails for the same event, where the kernel's counters can be read.
      - when: any(e.severity == 'fatal' and e.near_gpus and e.on_a_read_host for e in grave)
        severity: fail
    message: >-
      {worst.label} has logged {'a fatal' if worst.severity == 'fatal' else 'a corrected' if
      worst.severity == 'correctable' else 'an uncorrected'} PCIe error{' (' + text(worst.kinds) +
      ')' if worst.kinds else ''}{', and recovery failed' if worst.unrecovered else ''}{'. Errors
      are also logged for ' + text(more) if more else ''}
    unknown_blocks: false
    why: >-
      NVIDIA's driver takes no part in the kernel's recovery, so after an uncorrected error the GPU
      may not work until it is reset. Hardware recovers from a corrected error by itself, but many
      of them point to a weak link. A fatal error in the current boot fails this rule, as it does
      link.errors.
    remedy: |
      After a failed recovery, power-cycle the host. Reseat the card, its riser and its cables, or set the slot to a lower generation. To see the errors:
      $ sudo journalctl -k -b | grep -E 'AER|PCIe Bus Error|DPC'
    lies_in: hardware
    causes:
      - symptoms: [lost, hang]
        root: link.errors
        effect: The driver does not recover from an uncorrected error, so the GPU stays unusable.
        source: https://github.com/torvalds/linux/blob/HEAD/Documentation/PCI/pcieaer-howto.rst
        evidence:
          - standing: shown
            when: any(error.unrecovered and error.near_gpus for error in host.pcie_errors)
            text: The kernel could not recover from a PCIe error
          - {standing: likely, when: any(error.near_gpus for error in grave), text: The error was not corrected}
          - {standing: shown, finding: gpu.count, when: len(grave) > 0}
        settled_when: 'False'
      - symptoms: [slow]
        root: link.errors
        settled_when: 'False'
    sources:
      - https://github.com/torvalds/linux/blob/HEAD/drivers/pci/pcie/aer.c
      - https://github.com/torvalds/linux/blob/HEAD/Documentation/PCI/pcieaer-howto.rst

  - id: link.payload
    title: Max Payload is at least 256 bytes, and equal for all GPUs
    each: gpu
    params: {bytes: 256}
    let:
      largest: max(default(other.max_payload, 0) for other in host.group.gpus)
    require: >-
      gpu.max_payload >= bytes
      and all(offered(other.max_payload, 0) <= gpu.max_payload for other in host.group.gpus)
    severity: info
    escalate:
      - {when: gpu.max_payload < largest, severity: warn}
    message: >-
      Max Payload on the path to {gpu.label} is {gpu.max_payload} bytes, not {max(bytes, largest)}{'
      as for other GPUs in the group' if default(gpu.max_payload < largest, False) else ''}
    why: >-
      No slowdown from a smaller Max Payload is known. The server in the sources uses 256 bytes, and
      gained nothing from other read request sizes. Unequal sizes point to a slot that is set up
      differently.
    remedy: |
      Look for a Max Payload setting in firmware, and never change it at run time. To compare the devices:
      $ sudo lspci -vvv | grep -E '^[0-9a-f]|MaxPayload .*MaxReadReq'
    lies_in: hardware
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/asus-esc8000a-e13p-broadcom-switches.md
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/logs/asus-report
