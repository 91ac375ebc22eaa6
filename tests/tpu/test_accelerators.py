from microrig.platforms.accelerators import count_accelerators, count_tpus


def add_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def add_vfio_group(root, group, vendor, device):
    add_files(root, f"dev/vfio/{group}")
    pci = root / f"sys/kernel/iommu_groups/{group}/devices/0000:00:0{group}.0"
    pci.mkdir(parents=True)
    (pci / "vendor").write_text(f"{vendor}\n")
    (pci / "device").write_text(f"{device}\n")


def test_a_machine_without_device_files_has_none(tmp_path):
    assert count_accelerators(tmp_path) == {"Google TPU": 0, "AWS Neuron": 0, "Huawei Ascend": 0}


def test_numbered_device_files_count_and_control_files_do_not(tmp_path):
    add_files(tmp_path, "dev/accel0", "dev/accel1", "dev/accel10", "dev/neuron0", "dev/neuron1")
    add_files(tmp_path, "dev/davinci0", "dev/davinci_manager", "dev/neuron-monitor")
    assert count_accelerators(tmp_path) == {"Google TPU": 3, "AWS Neuron": 2, "Huawei Ascend": 1}


def test_the_accel_folder_of_laptop_npus_is_no_tpu(tmp_path):
    add_files(tmp_path, "dev/accel/accel0")
    assert count_tpus(tmp_path) == 0


def test_a_vfio_group_counts_only_when_it_holds_a_tpu(tmp_path):
    add_files(tmp_path, "dev/vfio/vfio", "dev/vfio/9")
    add_vfio_group(tmp_path, 0, "0x1ae0", "0x0063")
    add_vfio_group(tmp_path, 1, "0x1ae0", "0x006f")
    add_vfio_group(tmp_path, 2, "0x10de", "0x0063")
    add_vfio_group(tmp_path, 3, "0x1ae0", "0x0042")
    assert count_tpus(tmp_path) == 2
