rules:
  - id: driver.version_match
    title: The NVIDIA kernel module and libraries have the same version
    each: host
    when: default(host.has_gpus, True)
    otherwise: The host has no NVIDIA GPU
    require: >-
      not host.driver.nvml_refused
      and all(version == host.driver.version for version in host.driver.library_versions)
    severity: fail
    message: >-
      The loaded NVIDIA module is {default(host.driver.version, 'one version')}, but the libraries
      are {'a different version' if default(host.driver.nvml_refused, False) else
      text(host.driver.library_versions)}
    why: >-
      NVML and CUDA do not work with a kernel module of a different version. A mismatch arises when
      packages are upgraded while the driver is loaded, or when an upgrade is left half done.
    remedy: |
      Install the same version of all NVIDIA packages, and reboot:
      $ sudo reboot
    reboot: true
    lies_in: system
    causes:
      - symptoms: [lost]
        title: The driver's libraries are missing, or do not match its kernel module
        standing: shown
        effect: No program can use any GPU.
        experiment: |
          See whether nvidia-smi works on the host itself, and then in the container:
          $ nvidia-smi
    sources:
      - https://github.com/illinois-scicomp/machine-shop-maintenance/issues/70
      - https://github.com/NVIDIA/nvidia-docker/issues/182

  - id: driver.api_mismatch
    title: The kernel log shows no NVIDIA API mismatch
    each: host
    when: default(host.has_gpus, True)
    otherwise: The host has no NVIDIA GPU
    require: not host.api_mismatches
    severity: warn
    message: >-
      The kernel log shows that the loaded NVIDIA module ({distinct(pair[1] for pair in
      host.api_mismatches)}) refused libraries of version {[pair[0] for pair in
      host.api_mismatches]}
    unknown_blocks: false
    why: >-
      NVML and CUDA do not work with a kernel module of a different version. A mismatch arises when
      packages are upgraded while the driver is loaded, or when a container image has its own driver
      libraries.
    remedy: |
      Install the same version of all NVIDIA packages, remove driver libraries from the image, and reboot:
      $ sudo reboot
    reboot: true
    lies_in: system
    causes:
      - symptoms: [lost]
        root: driver.version_match
        standing: likely
    sources:
      - https://github.com/illinois-scicomp/machine-shop-maintenance/issues/70

  - id: driver.library
    title: The driver's library can be loaded
    each: host
    when: default(host.has_gpus, True)
    otherwise: The host has no NVIDIA GPU
    require: not host.driver.library_missing
    severity: fail
    message: The driver's library, libnvidia-ml.so, is missing, or is not on the loader's path
    unknown_blocks: false
    why: >-
      Without the driver's libraries, no program can use the GPUs. In a container, the libraries
      must come from the host.
    remedy: |
      Install the driver's libraries. Start a container with --gpus, so that it gets them from the host. To see what the loader finds:
      $ ldconfig -p | grep libnvidia-ml
    causes:
      - symptoms: [lost]
        root: driver.version_match
        standing: shown
    sources:
      - https://github.com/NVIDIA/nvidia-docker/issues/182

  - id: driver.running
    title: The NVIDIA driver is running
    each: host
    when: default(host.has_gpus, True)
    otherwise: The host has no NVIDIA GPU
    require: not host.driver.unreachable
    severity: fail
    transient: true
    message: >-
      The NVIDIA driver is down: nvidia-smi cannot communicate with it
    unknown_blocks: false
    why: >-
      Without the driver, no program can use a GPU. Most often the module was not built for a new
      kernel, or Secure Boot has refused it.
    remedy: |
      Load the driver. If that fails, the second command shows whether it is built for this kernel:
      $ sudo modprobe nvidia
      $ dkms status; mokutil --sb-state
    lies_in: system
    causes:
      - symptoms: [lost]
        title: The NVIDIA driver is down
        standing: shown
        effect: No program can use any GPU.
        experiment: |
          Load the driver, and see what the kernel says:
          $ sudo modprobe nvidia; sudo journalctl -k -b | tail
    sources:
      - https://github.com/NVIDIA/open-gpu-kernel-modules/blob/HEAD/README.md

  - id: driver.container_access
    title: Containers can reach the driver
    each: host
    require: not host.driver.fails_in_container
    severity: warn
    message: nvidia-smi fails inside a container
    unknown_blocks: false
    why: >-
      If nvidia-smi works on the host, the container has lost its GPUs. With systemd's cgroup
      driver, a `systemctl daemon-reload` has removed the GPUs from running containers.
    remedy: |
      Restart the container. To keep it from happening again:
      $ sudo nvidia-ctk system create-dev-char-symlinks --create-all
    causes:
      - symptoms: [lost]
        title: A container has lost its GPUs
        standing: likely
        evidence:
          - {standing: shown, when: not any(gpu.lost for gpu in host.gpus), text: The host has its GPUs}
        effect: No program in that container can use a GPU.
        experiment: Restart the container, and run nvidia-smi in it again.
    sources:
      - https://github.com/NVIDIA/nvidia-container-toolkit/issues/48

  - id: driver.flavour
    title: Each GPU has a driver that can run it
    each: gpu
    require: gpu.driver == 'nvidia' and (not gpu.blackwell or host.driver.flavour == 'open')
    severity: fail
    transient: true
    message: >-
      {gpu.label} {'has no driver bound to it' if not default(gpu.driver, 'nvidia') else 'is bound
      to ' + gpu.driver + ', not nvidia' if default(gpu.driver, 'nvidia') != 'nvidia' else 'is a
      Blackwell GPU, which the loaded proprietary module cannot run'}
    why: CUDA needs NVIDIA's driver, and only its open kernel module can start a Blackwell GPU.
    remedy: |
      Install NVIDIA's open kernel modules (the package nvidia-open), and load them:
      $ sudo modprobe nvidia
    lies_in: system
    causes:
      - symptoms: [lost]
        root: gpu.start_failed
        standing: shown
        evidence:
          - {standing: shown, finding: gpu.count}
    sources:
      - https://github.com/Start9Labs/start-technologies/issues/3465

  - id: driver.p2p_override_missing
    title: The driver's BAR1 peer-to-peer option is loaded
    each: host
    per_group: true
    when: >-
      any(gpu.rtx_pro_6000 for gpu in host.group.gpus) and host.group.beyond_one_switch
      and host.group.pcie_traffic
    otherwise: No RTX PRO 6000 in the group talks to a peer through the CPU
    require: host.driver.registry.get('rmpciep2ptype', 0) in [1, 2]
    severity: warn
    escalate:
      - {when: host.pull_kernel_off, severity: info}
      - {when: host.pull_kernel, severity: fail}
    message: >-
      The driver is not loaded with RMPcieP2PType=1 or 2, and some pairs of GPUs talk through the
      CPU{'. ' + host.why_only_noted if host.pull_kernel_off else
      ', with the one-shot all-reduce on' if default(host.pull_kernel, False) else ''}
    repair:
      when: default(host.driver.version >= '575.0', True)
      module:
        - nvidia.NVreg_RegistryDwords=ForceP2P=0x11;RMForceP2PType=1;RMPcieP2PType=2
        - nvidia.NVreg_EnableResizableBar=1
      disputed: >-
        Note the decoding rate with the one-shot all-reduce on, and compare it after the reboot. If
        the rate is no better, or the output is garbled, undo the repair.
    why: >-
      Without this driver option, a 114 KB one-shot all-reduce between directly attached RTX PRO
      6000 took 242 us instead of 17. One server with eight of them decoded 26 tokens/s, and 104
      once the one-shot was off. Copy tests look normal. GPUs behind a single switch are said not to
      need the option, and one host with switches got faster when it was removed and ACS was cleared
      at the same time.
    remedy: >-
      {'Before you switch a one-shot all-reduce on,' if host.pull_kernel_off else 'Start the server
      with ' + host.without_pull_kernel + '. Or'} load the driver option, which needs driver 575 or
      later.
    workaround: >-
      {'' if host.pull_kernel_off else 'Start the server with ' + host.without_pull_kernel + '.'}
    reboot: true
    pending: host.driver.next_registry.get('rmpciep2ptype', 0) in [1, 2]
    lies_in: system
    causes:
      - symptoms: [slow]
        root: topo.oneshot_cross_socket
        factor: 4
        effect: >-
          Decoding can be four times slower: without the driver's option, a server with eight RTX
          PRO 6000 decoded 26 tokens/s with the one-shot all-reduce on, and 104 with it off.
        source: https://github.com/voipmonitor/rtx6kpro/blob/5b564cce5bb6/models/kimi-k26-prometheus-benchmark-refresh-2026-04-25.md
        evidence:
          - {standing: possible, when: host.pull_kernel, text: The one-shot all-reduce is on}
          - {standing: likely, when: host.pull_kernel, text: The one-shot all-reduce is on}
          - {standing: likely, finding: load.spin_wait}
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/optimization/pcie-oneshot-allreduce.md
      - https://github.com/voipmonitor/rtx6kpro/blob/5b564cce5bb6/models/kimi-k26-prometheus-benchmark-refresh-2026-04-25.md
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/daily-summaries/2026-04/2026-04-04.md
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/1e0ab8c5572c/daily-summaries/2026-07/2026-07-04.md

  - id: driver.p2p_override_risk
    title: No peer-to-peer override is loaded where it may harm
    each: host
    per_group: true
    params: {nccl: 229}
    when: >-
      host.group.multi and host.group.pcie_traffic
      and (not host.group.beyond_one_switch or host.engine.nccl_version >= nccl)
    otherwise: >-
      The group spans several switches and the engine's NCCL is older, so the override is not
      known to harm
    require: >-
      'rmforcep2ptype' not in host.driver.registry and 'rmpciep2ptype' not in host.driver.registry
    severity: info
    message: >-
      The driver is loaded with a peer-to-peer override, which may do harm on a single switch or
      with a recent NCCL
    why: >-
      Sources disagree. Removing the overrides (RMForceP2PType and RMPcieP2PType) is reported to
      have cured device-ordinal errors and a slowdown, though no raw data was given. But one host
      that used the one-shot all-reduce decoded four times slower without them.
    remedy: |
      Measure with and without the overrides; each change needs a reboot. To find where they are set:
      $ grep -r RegistryDwords /etc/modprobe.d
    lies_in: system
    sources:
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/f5676fddc942/daily-summaries/2026-06/2026-06-30.md
      - https://github.com/Visual-Synthesizer/rtx6kpro/blob/6e22605b01c4/daily-summaries/2026-07/2026-07-09.md
      - https://github.com/voipmonitor/rtx6kpro/blob/01aa79538241/models/kimi-k26-prometheus-benchmark-refresh-2026-04-25.md

  - id: driver.params_stale
    title: The loaded driver options match modprobe.d
    each: host
    when: host.has_gpus
    require: >-
      not host.driver.stale_options and not host.driver.lost_registry_keys
      and not host.driver.outdated_registry_keys
    severity: warn
    message: >-
      The loaded driver options do not match modprobe.d: {default(host.driver.stale_options, []) +
      (['the file of `preflight fix` overrides your change to ' +
      text(host.driver.outdated_registry_keys)] if host.driver.outdated_registry_keys else
      ['NVreg_RegistryDwords is set in ' + text(host.driver.registry_files)] if
      host.driver.lost_registry_keys else [])}
    why: >-
      An option in modprobe.d has no effect until the driver is loaded with it, and the initramfs
      keeps its own copy of modprobe.d. If several lines set NVreg_RegistryDwords, only the last
      takes effect.
    remedy: |
      {'Run `sudo preflight fix`, which copies your keys again, and reboot. If this finding stays, merge' if default(host.driver.outdated_registry_keys, []) else 'Merge'} the settings into one line, rebuild the initramfs ({'update-initramfs -u' if default(host.distribution, '') == 'debian' else 'dracut --force' if default(host.distribution, '') == 'rhel' else 'update-initramfs -u, or dracut --force'}), and reboot. To see the lines:
      $ grep -r nvidia /etc/modprobe.d
    reboot: true
    lies_in: system
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/pcie-bandwidth.md
      - https://github.com/torvalds/linux/blob/HEAD/kernel/params.c
      - https://github.com/mocaccinoOS/mocaccino/issues/33

  - id: driver.hmm
    title: Heterogeneous memory management is off
    each: host
    when: host.has_gpus
    require: not host.driver.hmm
    severity: info
    escalate:
      - {when: "'error.driver_start' in host.logged_errors", severity: warn}
    message: >-
      Heterogeneous memory management (HMM) is on, as it is by default{', and CUDA has failed to
      start' if 'error.driver_start' in host.logged_errors else ''}
    repair:
      module: [nvidia_uvm.uvm_disable_hmm=1]
      by_name_if_noted: true
    why: >-
      With HMM on, CUDA fails to start on some kernels although nvidia-smi works. Lockups in peer
      traffic have also been reported.
    remedy: |
      Act only if CUDA fails to start or peer traffic locks up. With the GPUs idle, switch HMM off until the next boot:
      $ sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm uvm_disable_hmm=1
    pending: not host.driver.next_hmm
    lies_in: system
    causes:
      - symptoms: [hang]
        # Lockups are reported in PCIe peer traffic, so a test of that traffic would have met them.
        when: >-
          'error.driver_start' in host.logged_errors
          or (host.group.pcie_traffic and not host.data_tested)
        title: &hmm_title Heterogeneous memory management is on
        effect: Lockups in peer traffic are reported on hosts with RTX PRO 6000.
        experiment: &without_hmm |
          With the GPUs idle, reload nvidia_uvm with HMM off:
          $ sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm uvm_disable_hmm=1
      - symptoms: [lost]
        when: "'error.driver_start' in host.logged_errors or 'error.no_gpu' in host.logged_errors"
        title: *hmm_title
        standing: likely
        effect: With HMM on, CUDA fails to start on some kernels although nvidia-smi works.
        source: https://github.com/NVIDIA/open-gpu-kernel-modules/issues/901
        experiment: *without_hmm
    sources:
      - https://github.com/NVIDIA/open-gpu-kernel-modules/issues/901
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/optimization/nccl-tuning.md

  - id: driver.p2p_status
    title: The driver allows peer access
    each: pair
    needs: host.group.nvlink_only or host.group.p2p_read
    where: pair.traffic != 'nvlink' or pair.p2p_from_matrix
    otherwise: The group's GPUs exchange their data over NVLink
    let:
      geforce: default(pair.source.geforce or pair.target.geforce, False)
    require: pair.p2p == 'OK'
    severity: warn
    escalate:
      # Neither the stock driver on a GeForce nor a cloud promises it.
      - {when: pair.source.geforce or pair.target.geforce, severity: info}
      - {when: host.guest, severity: info}
    message: >-
      {'The stock driver gives GeForce cards no peer access, so there is none' if geforce else 'The
      driver reports ' + pair.p2p + ', not OK, for peer reads or writes' if pair.p2p_from_matrix
      else 'CUDA reports no peer access'} from {pair.source.label} to {pair.target.label}
    why: >-
      Without peer access, data between GPUs goes through host memory. Between two RTX PRO 6000, a
      small write took 14 us that way instead of 0.4. An OK from the driver does not prove that
      transfers work, especially with ForceP2P set. Only --probe tests them.
    remedy: |
      {'Pairs that are joined by NVLink have peer access, and `preflight env --tp 2` lists them' if host.group.nvlink else 'Only a patched driver enables peer access on GeForce cards. Pipeline parallelism needs less traffic than tensor parallelism' if geforce else 'Check that Resizable BAR and Above 4G Decoding are on in firmware, and that the GPUs are the same model'}. To see the driver's reasons:
      $ nvidia-smi topo -p2p w
    workaround: Pipeline parallelism needs less traffic than tensor parallelism.
    lies_in: hardware
    causes:
      - symptoms: [slow]
        title: The GPUs have no peer access
        factor: 2
        effect: >-
          Between two RTX PRO 6000, a small write took 14 us instead of 0.4. One such host
          reportedly doubled its decoding rate with peer access, but gave no raw data.
        source: https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/pcie-bandwidth.md
        evidence:
          - standing: likely
            when: not pair.source.geforce and not default(host.guest, False)
            text: These GPUs normally have peer access
        anyone_can_test: true
        experiment: >-
          Compare the same model on one GPU, or with pipeline parallelism instead of tensor
          parallelism.
    sources:
      - https://github.com/local-inference-lab/rtx6kpro/blob/HEAD/hardware/pcie-bandwidth.md
      - https://github.com/NVIDIA/nccl/blob/HEAD/docs/userguide/source/troubleshooting/gpu_troubleshooting.rst
      - https://github.com/tinygrad/open-gpu-kernel-modules/issues/13

  - id: driver.false_peer_access
    title: The driver does not wrongly offer peer access on the RTX 4090
    each: host
    params: {first: '525.0', fixed: '525.105.17'}
    when: >-
      default(len([gpu for gpu in host.group.seen if 'RTX 4090' in default(gpu.name, '')]) > 1, False)
    otherwise: The group has fewer than two RTX 4090
    require: not (first <= host.driver.version < fixed)
    severity: warn
    message: >-
      Driver {host.driver.version} wrongly offers peer access on the RTX 4090. This is fixed in
      {fixed}
    why: >-
      Programs trust the driver and use peer access, which does not work on these cards. Copies
      arrive as zeros, and NCCL hangs.
    remedy: |
      Install driver {fixed} or later. Until then, start the server with {host.without_peer_access}. To see what the driver offers:
      $ nvidia-smi topo -p2p r
    workaround: To avoid peer access, start the server with {host.without_peer_access}.
    reboot: true
    lies_in: system
    causes:
      - symptoms: [hang, corrupt]
        title: The driver wrongly offers peer access on the RTX 4090
        standing: likely
        effect: On hosts with several RTX 4090, NCCL hung, and ran with peer access off.
        evidence:
          - {standing: shown, finding: probe.integrity}
          - {standing: shown, finding: probe.allreduce_integrity}
        anyone_can_test: true
        experiment: Start the server once with {host.without_peer_access}.
    sources:
      - https://github.com/NVIDIA/nccl-tests/issues/117

  - id: driver.p2p_test
    title: The server's own test of peer access has passed
    each: host
    per_group: true
    require: not host.engine.p2p_refused
    severity: warn
    escalate:
      - {when: 'default(any(gpu.geforce for gpu in host.group.gpus), False)', severity: info}
      - {when: 'default(host.guest, False)', severity: info}
    message: >-
      The server has logged that its GPUs have no peer access, or that its peer access test failed
    unknown_blocks: false
    why: >-
      Without peer access, the server disables its custom all-reduce. Some servers have hung right
      after logging this.
    remedy: |
      See what the driver says, and whether copies arrive:
      $ nvidia-smi topo -p2p r; sudo preflight check --probe
    causes:
      - symptoms: [slow, hang]
        root: driver.p2p_status
        title: The GPUs have no peer access
        standing: likely
        factor: 2
        experiment: |
          See whether the driver offers peer access:
          $ nvidia-smi topo -p2p r
    sources:
      - https://github.com/vllm-project/vllm/issues/4996
