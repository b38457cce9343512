"""Every kernel and engine on a GPU, beside stock torch and PyG, on generated data.

It runs from a checkout, with only the libraries that `pytest tests/gpu` needs. It takes 12 GB of disk,
24 GiB of memory and 40 GiB on the GPU. A result that differs from its reference stops it.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

import torch
from on_gpu import attention, kernels, kge, kmeans, links, networks, sage

from graphmill import Resources
from graphmill.runtime.devices import find_gpus
from graphmill.runtime.gpu import using

PARTS = {
    "kernels": kernels.run,
    "attention": attention.run,
    "quantization": kmeans.run,
    "encoding": kmeans.encoding,
    "kge": kge.run,
    "links": links.run,
    "networks": networks.run,
    "sage": sage.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path(".bench"), help="for data and results")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="of every size, for a smaller GPU")
    args, start = parser.parse_args(), time.perf_counter()
    args.work.mkdir(parents=True, exist_ok=True)
    (gpu,), results = find_gpus(Resources(device="cuda")).assign(1), {}
    card = torch.cuda.get_device_name(gpu.number) if torch.cuda.is_available() else "no GPU"
    print(f"{card}, torch {torch.__version__}\n")
    for name in args.only:
        torch.manual_seed(0)
        with using(gpu), tempfile.TemporaryDirectory(dir=args.work) as folder:
            results[name] = rows = list(PARTS[name](gpu, Path(folder), args.scale))
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            print("| " + " | ".join(cells) + " |")
        print(flush=True)
        (args.work / "gpu.json").write_text(json.dumps({"card": card} | results, indent=1))
    print(f"{time.perf_counter() - start:.0f} seconds in all", file=sys.stderr)


if __name__ == "__main__":
    main()
