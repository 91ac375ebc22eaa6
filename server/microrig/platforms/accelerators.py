"""Counts the data-centre accelerators of this machine from their device files. It opens none.

The TPU worker carries a copy of this file, so it may use the standard library alone.
"""

from __future__ import annotations

import re
from pathlib import Path

_GOOGLE_PCI_VENDOR = "0x1ae0"
# Google's virtual network cards and disks have the same vendor, so the device id must match too.
_TPU_PCI_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def count_accelerators(root: Path = Path("/")) -> dict[str, int]:
    """The number of devices of each kind, zeros included. `root` holds dev/ and sys/."""
    dev = root / "dev"
    return {
        "Google TPU": len(_numbered(dev, "accel")) + _count_vfio_tpus(root),
        "AWS Neuron": len(_numbered(dev, "neuron")),
        "Huawei Ascend": len(_numbered(dev, "davinci")),
    }


def count_tpus(root: Path = Path("/")) -> int:
    return count_accelerators(root)["Google TPU"]


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path, prefix: str) -> list[Path]:
    return [path for path in _entries(folder) if re.fullmatch(f"{prefix}[0-9]+", path.name)]


def _count_vfio_tpus(root: Path) -> int:
    """From v5 on a TPU appears as a VFIO group, but so does any device passed to a guest."""
    groups = root / "sys/kernel/iommu_groups"
    return sum(
        _is_tpu(device)
        for group in _numbered(root / "dev/vfio", "")
        for device in _entries(groups / group.name / "devices")
    )


def _is_tpu(pci_device: Path) -> bool:
    try:
        vendor, device = ((pci_device / name).read_text().strip() for name in ("vendor", "device"))
    except OSError:
        return False
    return vendor == _GOOGLE_PCI_VENDOR and device in _TPU_PCI_DEVICES
