"""Made-up records of `suite node` and `suite fabric`. test_node_suite.py holds them to real ones."""

import json
import random

HEALTH = {
    "ecc_corrected": 3, "ecc_uncorrected": 0, "remapped_rows": 1, "remap_pending": 0, "remap_failed": 0,
    "pcie_width": 16, "pcie_width_limit": 16, "pcie_generation": 5, "pcie_generation_limit": 5,
    "nvlinks": 18, "temperature": 41, "throttling": "power cap",
}  # fmt: skip
GPU_PROBES = {
    "matrix rate": (400000, "GFLOP/s"),
    "memory bandwidth": (3000, "GB/s"),
    "host-to-device bandwidth": (50, "GB/s"),
}
HOST_PROBES = {
    "memory bandwidth of the host": (400, "GB/s"),
    "free processor time of the host": (100, "%"),
    "peer bandwidth of GPU 0 to GPU 1": (350, "GB/s"),
    "all-reduce rate of all devices": (200, "GB/s"),
    "write rate of storage": (2000, "MB/s"),
}


def make_node(host, noise=0.0, gpus=4):
    """A sound node. Every figure is off by a normal error of `noise`, and its runs by as much again."""
    draw = random.Random(host).gauss

    def measure(value):
        runs = [draw(1, noise) for _ in range(3)]
        return value * draw(1, noise), max(runs) - min(runs)

    def make_case(name, replicas, first):
        rate, spread = measure(1000 * replicas)
        timed = {"images_per_second": rate, "spread": spread}
        return {"name": name, "precision": "fp16", "replicas": replicas, "first_device": first, **timed}

    def make_probe(name, value, unit):
        return {"name": name, "unit": unit, **dict(zip(("value", "spread"), measure(value)))}

    names = [f"GPU {gpu}" for gpu in range(gpus)]
    probes = {f"{probe} of {name}": row for name in names for probe, row in GPU_PROBES.items()} | HOST_PROBES
    check = {"precision": "fp16", "loss": 2.3, "expected_loss": 2.3, "passed": True, "runs": 2}
    samples = [{"at_seconds": 60 * i, "images_per_second": measure(1000 * gpus)[0]} for i in range(1, 31)]
    full = f"fp16 on {gpus} devices"
    return {
        "format_version": 1,
        "kind": "suite node",
        "convoy_version": "0.1.0",
        "cases": [
            *(make_case(f"fp16 on {name}", 1, i) for i, name in enumerate(names)),
            make_case(full, gpus, 0),
        ],
        "endurance": {"name": full, "samples": samples, "seconds": 1800, "drift": draw(0, noise)},
        "checks": [{**check, "device": name, "checksum": "c0ffee", "like": "H200"} for name in names],
        "probes": [make_probe(name, *row) for name, row in probes.items()],
        "health": {when: [{"device": name, **HEALTH} for name in names] for when in ("before", "after")},
        "devices": [{"name": name, "cores": 96} for name in names],
        "input": "synthetic",
        "inventory": {
            "numa_nodes": 2,
            "ports": [{"name": f"mlx5_{i}/1", "gigabits_per_second": 400} for i in range(2)],
        },
        "config": {"model": "resnet50", "device": "cuda", "batch": 256},
        "system": {
            "host": host,
            "processor": "Xeon 8558",
            "cores": 96,
            "online_cores": 96,
            "total_memory_bytes": (2 << 40) - random.Random(host).randrange(1 << 26),
            "facts": {"gpu": "NVIDIA H200", "gpu_driver": "580.65", "compiler": "gcc 12"},
        },
    }


def make_fabric(hosts, noise=0.0):
    draw = random.Random(1).gauss
    sizes = [{"bytes": 1 << 26, "seconds": 0.004, "bytes_per_second": 17e9, "bus_bytes_per_second": 30e9}]
    return {
        "format_version": 1,
        "kind": "suite fabric",
        "hosts": hosts,
        "all_reduce": sizes,
        "link_bytes": 1 << 24,
        "links": [[round(draw(40e9, 40e9 * noise)) for _ in range(row)] for row in range(len(hosts))],
        "system": {"host": hosts[0], "ranks": len(hosts)},
    }


def make_fleet(size, noise=0.0, gpus=4):
    """Records by file name: g1, g2, ... and fabric."""
    hosts = [f"g{number + 1}" for number in range(size)]
    return {host: make_node(host, noise, gpus) for host in hosts} | {"fabric": make_fabric(hosts, noise)}


def write_records(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    for name, record in records.items():
        (folder / f"{name}.json").write_text(json.dumps(record))


def slow_down(node, share, spread=0.0):
    for case in node["cases"]:
        case.update(images_per_second=case["images_per_second"] * share, spread=spread)


def slow_links(fabric, *pairs, share=0.25):
    """Hosts are numbered from 1, as their names are."""
    for low, high in map(sorted, pairs):
        fabric["links"][high - 1][low - 1] *= share


def troubles(result):
    """The hosts that do not pass: each one's outcome, and the text of all its findings of that outcome."""
    verdict = result["verdict"]
    outcomes = {node["host"]: node["outcome"] for node in verdict["nodes"] if node["outcome"] != "pass"}
    texts = {host: [] for host in outcomes}
    for finding in verdict["findings"]:
        if finding["outcome"] == outcomes.get(finding["host"]):
            texts[finding["host"]].append(finding["text"])
    return {host: (outcome, "\n".join(texts[host])) for host, outcome in outcomes.items()}
