"""What `fix` plans, what it leaves to the operator, and what it refuses."""

import os
import pty
import shlex
import subprocess

import pytest

from tests.support.fixing import (
    GRUB,
    LINK,
    MODPROBE,
    OVERRIDE_RULE,
    SYSCTL,
    UDEV,
    UNIT,
    WITH_HMM,
    fix,
    grub_arguments,
    manual,
    paths,
    reboot,
    tree,
    untuned,
)
from tests.support.reference import GPUS, device, reference
from tests.support.run import AS_FOUND, PROGRAM, check, preflight, shell, spawn
from tests.support.sysroot import write


def text(root, path):
    return (root / path[1:]).read_text()


def test_the_plan_is_what_is_written_and_a_second_run_changes_nothing(root):
    before, plan = tree(root), fix(root, "--dry-run", *WITH_HMM)
    assert plan.code == 0
    assert tree(root) == before
    assert paths(plan) == {GRUB, MODPROBE, SYSCTL, UDEV, UNIT, LINK}
    assert plan.json["commands"] == ["update-grub", "update-initramfs -u"]
    assert plan.json["reboot"] is True
    assert "weakens DMA isolation" in " ".join(plan.json["notes"])
    assert fix(root, "--yes", *WITH_HMM).json["files"] == plan.json["files"]
    for file in plan.json["files"]:
        assert file["link"] or text(root, file["path"]) == file["after"]
    repaired = tree(root)
    assert {name: repaired[name] for name in before} == before
    again = fix(root)
    assert again.code == 0
    assert paths(again) == set()
    assert again.json["reboot"] is False
    assert tree(root) == repaired


def test_without_a_terminal_it_shows_the_plan_and_exits_2(root):
    before, done = tree(root), spawn("fix", "--sysroot", root, stdin=subprocess.DEVNULL)
    assert done.code == 2
    assert "--yes" in done.err
    assert tree(root) == before
    assert "the sysctl kernel.numa_balancing=0" in " ".join(done.out.split())


@pytest.mark.parametrize(("answer", "code"), [(b"Y\n", 0), (b"\n", 1), (b"no\n", 1), (b"\x04", 1)])
def test_on_a_terminal_it_asks(root, answer, code):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    done = shell(PROGRAM, "fix", "--sysroot", root, stdin=theirs)
    os.close(ours), os.close(theirs)
    assert done.code == code
    assert (root / SYSCTL[1:]).exists() == (not code)
    assert "[y/N]" in done.err


def test_on_captures_it_only_prints():
    done = preflight("fix", AS_FOUND, "--yes", "--format", "json")
    assert done.code == 0
    assert done.json["outcome"] == "planned"
    assert {SYSCTL, UNIT} < paths(done)
    assert preflight("fix", AS_FOUND, "--undo").code == 2


def test_a_good_host_has_nothing_to_change(tuned_root):
    before, done = tree(tuned_root), fix(tuned_root)
    assert done.code == 0
    assert paths(done) == set()
    assert tree(tuned_root) == before


@pytest.mark.parametrize("flags", [["numa.balancng"], ["numa.balancng", "--undo"]])
def test_a_mistyped_rule(root, flags):
    done = fix(root, *flags)
    assert done.code == 2
    assert "numa.balancing" in done.err


def test_a_disputed_repair_is_made_only_by_name_and_keeps_the_sites_keys(root):
    site = 'options nvidia NVreg_RegistryDwords="{}"'
    write(root, "/etc/modprobe.d/a.conf", site.format("Dead=1"))
    write(
        root, "/etc/modprobe.d/zzz-site.conf", site.format("RMPcieLinkSpeed=0x1; rmpciep2ptype=0")
    )
    assert f"fix {OVERRIDE_RULE}" in manual(fix(root, "--dry-run"))[OVERRIDE_RULE]
    for flags in [], ["driver.*"]:
        assert "P2P" not in "".join(
            f["after"] for f in fix(root, "--dry-run", *flags).json["files"]
        )
    done = fix(root, OVERRIDE_RULE, "--yes")
    (path,) = paths(done)
    assert max(os.listdir(root / "etc/modprobe.d")) == os.path.basename(path)
    assert "RMPcieLinkSpeed=0x1;RMPcieP2PType=2;ForceP2P=0x11;RMForceP2PType=1" in text(root, path)
    assert "compare it after the reboot" in " ".join(done.json["notes"])
    fix(root, "--yes", *WITH_HMM)
    assert "ForceP2P" in text(root, path)
    assert "uvm_disable_hmm=1" in text(root, path)


def test_the_sites_kernel_arguments_stay_and_a_rival_goes(root):
    cloud = 'GRUB_CMDLINE_LINUX_DEFAULT="console=ttyS0 iommu=nopt iommu=nopt xiommu=nopt"'
    write(root, "/etc/default/grub.d/zzz-cloud.cfg", f'{cloud}\nGRUB_CMDLINE_LINUX="a=\\$b"')
    assert fix(root, "iommu.translated", "--yes").code == 0
    assert grub_arguments(root) == ["a=$b", "iommu=pt", "console=ttyS0", "xiommu=nopt"]


@pytest.mark.parametrize("options", ["amd_iommu=off", "iommu=off amd_iommu=off", "intel_iommu=off"])
def test_the_repair_for_lost_cpus_leaves_dma_untranslated(make_root, options):
    host = reference(iommu="off")
    host.cmdline = host.cmdline.replace("iommu=off", options)
    root = make_root(host)
    write(root, "/sys/devices/system/cpu/online", "0-254")
    write(root, "/etc/default/grub", f'GRUB_CMDLINE_LINUX="quiet {options}"')
    assert "NBIO" in manual(fix(root, "iommu.off_costs_cpus", "--yes"))["iommu.off_costs_cpus"]
    assert grub_arguments(root) == ["quiet", "iommu=pt"]


def test_the_rhel_family(make_root):
    root = make_root(untuned("rhel"))
    done = fix(root, "--yes", *WITH_HMM)
    assert GRUB not in paths(done)
    assert [*map(shlex.split, done.json["commands"])] == [
        ["grubby", "--update-kernel=ALL", "--args=iommu=pt"],
        ["dracut", "--force"],
    ]
    assert fix(root).json["commands"] == []
    assert "--remove-args=iommu=pt" in fix(root, "--undo").json["commands"][0]


def test_grubby_is_not_let_replace_the_sites_argument(make_root):
    done = fix(make_root(untuned("rhel", "iommu=nopt")), "--yes")
    assert manual(done)["iommu.translated"].splitlines()[-2:] == [
        "$ sudo grubby --update-kernel=ALL --remove-args=iommu=nopt",
        "$ sudo grubby --update-kernel=ALL --args=iommu=pt",
    ]
    assert not any("grubby" in command for command in done.json["commands"])


@pytest.mark.parametrize(
    ("distribution", "cmdline", "words"),
    [
        ("other", "", "where this host's boot loader keeps that"),
        ("debian", r"initrd=\EFI\initrd", "systemd-boot"),
        ("rhel", "ostree=/ostree/boot.1", "rpm-ostree kargs"),
    ],
)
def test_another_boot_loader_gets_steps_and_acs_waits_for_them(
    make_root, distribution, cmdline, words
):
    done = fix(make_root(untuned(distribution, cmdline)), "--yes")
    assert words in manual(done)["iommu.translated"]
    assert GRUB not in paths(done)
    assert {refusal["cause"] for refusal in done.json["refusals"]} == {"translated"}


@pytest.mark.parametrize(
    ("distribution", "own", "other"),
    [("debian", "update-grub", "grubby"), ("rhel", "grubby", "update-grub")],
)
def test_a_remedy_is_for_the_hosts_distribution(saved, distribution, own, other):
    remedy = check(saved(untuned(distribution))).results("iommu.translated")[0]["remedy"]
    assert own in remedy
    assert other not in remedy
    assert "preflight fix" in remedy


@pytest.mark.parametrize("cause", ["guest", "vfio", "vfs"])
def test_isolation_is_not_weakened_where_something_depends_on_it(make_root, cause):
    host = untuned()
    if cause == "guest":
        host.cpu.hypervisor = True
    elif cause == "vfio":
        device(host, GPUS[7]).driver = "vfio-pci"
    else:
        device(host, GPUS[0]).vfs = 2
    root = make_root(host)
    done = fix(root, "--yes", "iommu.translated", "acs.switch_redirect", "numa.balancing")
    assert not {GRUB, UNIT} & paths(done)
    assert (root / SYSCTL[1:]).exists()
    if cause != "guest":  # where those rules do not apply
        assert done.code == 1
        assert cause in {refusal["cause"] for refusal in done.json["refusals"]}


def test_what_apply_has_changed_is_still_made_to_last(found_root):
    assert preflight("apply", "--sysroot", found_root, "--acs", "--host").code == 0
    assert {UNIT, SYSCTL, UDEV} <= paths(fix(found_root, "--dry-run"))


def test_persistence_is_set_at_boot_on_the_gpus_that_were_named(tuned_root, nvml):
    nvml.set(2, persistence=0)
    assert fix(tuned_root, "--nvml", "--gpus", "2,3", "--yes").code == 0
    assert f"apply --persistence --devices={GPUS[2]},{GPUS[3]}" in text(tuned_root, UNIT)


def test_a_repair_is_pending_and_then_either_works_or_is_said_not_to(root):
    def result():
        (found,) = check("--sysroot", root).results("numa.balancing")
        return found["status"], found["pending"], "did not take effect" in found["message"]

    assert result() == ("warn", False, False)
    fix(root, "--yes")
    assert result() == ("warn", True, False)
    assert check("--sysroot", root).json["next"] == "sudo reboot"
    reboot(root)
    assert result() == ("warn", False, True)
    write(root, "/proc/sys/kernel/numa_balancing", 0)
    assert result() == ("pass", False, False)
    assert paths(fix(root)) == set()


def test_a_waived_finding_is_left_alone(root):
    write(root, "/etc/preflight/config.yaml", "waivers: [{rule: numa.balancing, reason: meant}]")
    assert SYSCTL not in paths(fix(root, "--dry-run"))
    assert SYSCTL in paths(fix(root, "--dry-run", "numa.balancing"))


@pytest.mark.parametrize(
    "repair",
    [
        "kernel: ['a=$(reboot)']",
        "kernel: [root=/dev/sda]",
        "replaces: [ro]",
        'module: ["a.b=1\\ninstall a /bin/sh"]',
        "boot: [--undo]",
        "boot: ['--acs; reboot']",
    ],
)
def test_a_sites_repair_cannot_run_a_command_or_stop_the_boot(root, file, repair):
    rule = "{id: site.x, title: X, each: host, require: 'False', severity: warn, repair: {"
    rule += repair + "}}"
    before, done = tree(root), fix(root, "--yes", "--rules", file(f"rules: [{rule}]", "r.yaml"))
    assert done.code == 2
    assert "r.yaml:1" in done.err
    assert tree(root) == before


@pytest.mark.parametrize("leads_to", ["{outside}", "../../outside"])
def test_writes_stay_inside_the_sysroot(root, tmp_path, leads_to):
    (outside := tmp_path / "outside").mkdir()
    (root / "etc/sysctl.d").symlink_to(leads_to.format(outside=outside))
    assert fix(root, "--yes").code in (0, 1, 2)
    assert not [*outside.iterdir()]


def test_what_no_drop_in_can_override_is_named(make_root):
    root = make_root(untuned(cmdline="iommu=nopt,strict"))
    write(root, "/etc/modprobe.d/~local.conf", "options nvidia_uvm uvm_disable_hmm=0")
    write(root, "/etc/sysctl.conf", "kernel.numa_balancing=1")
    done = fix(root, "--yes", *WITH_HMM)
    assert "Take nopt out of" in manual(done)["iommu.translated"]
    assert "~local.conf" in manual(done)["driver.hmm"]
    assert "sysctl.conf" in str(done.json["notes"])
    reboot(root)
    assert "must override it" in manual(fix(root, "numa.balancing"))["numa.balancing"]


def test_a_repair_that_is_made_anew_is_pending_and_no_other_finding(root):
    fix(root, OVERRIDE_RULE, "--yes")
    reboot(root)
    write(root, "/etc/modprobe.d/50-preflight.conf", 'options nvidia NVreg_RegistryDwords="A=1"')
    fix(root, OVERRIDE_RULE, "--yes")
    done = check("--sysroot", root)
    assert "A=1;" in text(root, MODPROBE)
    assert done.results(OVERRIDE_RULE)[0]["pending"] is True
    assert "driver.params_stale" not in done.rules("warn")


def test_a_repair_without_effect_keeps_the_findings_own_words(root):
    (before,) = check("--sysroot", root).results("numa.balancing")
    fix(root, "--yes")
    reboot(root)
    (after,) = check("--sysroot", root).results("numa.balancing")
    assert after["message"].startswith(f"{before['message']}. The repair that")
    assert after["remedy"].endswith(f"-u preflight-fix\n{before['remedy']}")


@pytest.mark.parametrize("edited", ["RMPcieLinkSpeed=0x2;ForceP2P=0", "ForceP2P=0"])
def test_a_later_change_to_the_sites_keys_is_reported_until_fix_has_copied_it(root, edited):
    def set_site_keys(keys):
        write(root, "/etc/modprobe.d/site.conf", f'options nvidia NVreg_RegistryDwords="{keys}"')

    def result():
        done = preflight("check", "--sysroot", root, "--only=driver.params_stale", "--format=json")
        return done.json["results"][0]

    set_site_keys("RMPcieLinkSpeed=0x1;ForceP2P=0")
    fix(root, OVERRIDE_RULE, "--yes")
    assert result()["status"] == "pass"

    set_site_keys(edited)
    assert result()["status"] == "warn"
    assert result()["message"].endswith("overrides your change to rmpcielinkspeed")

    fix(root, "--yes")
    assert result()["status"] == "pass"


def test_a_site_file_that_is_read_after_ours_is_not_said_to_be_overridden(root):
    line = 'options nvidia NVreg_RegistryDwords="{}"'
    write(root, "/etc/modprobe.d/site.conf", line.format("RMPcieLinkSpeed=0x1"))
    fix(root, OVERRIDE_RULE, "--yes")
    write(root, "/etc/modprobe.d/zzz-site.conf", line.format("RMPcieLinkSpeed=0x2"))
    done = preflight("check", "--sysroot", root, "--only=driver.params_stale", "--format=json")
    assert done.json["results"][0]["observed"]["host.driver.outdated_registry_keys"] == []
