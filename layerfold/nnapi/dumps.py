"""What a prepared model leaves in the dump folder."""

import json
import threading
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np

from layerfold.dialect import Network
from layerfold.errors import FileError
from layerfold.nnapi.requests import Timing
from layerfold.support.files import replacing
from layerfold.support.signature import Array


class Dumps:
    """Each prepared model takes the first free folder `model0`, `model1`... inside `parent`."""

    def __init__(self, parent: Path) -> None:
        for number in count():
            try:
                (folder := parent / f"model{number}").mkdir(parents=True)
                break
            except OSError as error:
                if not (isinstance(error, FileExistsError) and folder.exists()):
                    raise FileError(f"{folder}: cannot make it: {error.strerror}") from None
        self.folder, self._lock = folder, threading.Lock()
        self._networks, self._timings = count(), list[dict[str, float]]()

    def network(self, network: Network) -> None:
        stem = self.folder / f"network{next(self._networks)}"
        network.save(stem.with_suffix(".mlirbc"))
        with replacing(stem.with_suffix(".dot")) as file:
            file.write(network.dot().encode())

    def execution(
        self, inputs: Mapping[str, Array], outputs: Sequence[Array], timing: Timing
    ) -> None:
        tensors = {**inputs, **{f"output{place}": y for place, y in enumerate(outputs)}}
        with self._lock:
            with replacing(self.folder / f"execution{len(self._timings)}.npz") as file:
                np.savez(file, allow_pickle=False, **tensors)
            self._timings.append(timing._asdict())
            with replacing(self.folder / "profile.json") as file:
                file.write(json.dumps({"executions": self._timings}, indent=1).encode())
