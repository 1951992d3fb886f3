import torch

from hcore_init import records
from hcore_init.data.tensors import Data, Split


class SimulatedKill(BaseException):
    pass


def read_rows(spec):
    return records.read_record(spec.directory).rows


def read_result_bytes(directory):
    """The files that must not depend on how a run was scheduled, for a run directory or a runs directory."""
    return {
        f"{path.parent.name}/{path.name}": path.read_bytes()
        for name in (records.METRICS_FILE, records.WEIGHTS_FILE)
        for path in [*directory.glob(name), *directory.glob(f"*/{name}")]
    }


def create_random_data(shape, train_size, test_size=51, class_count=10):
    generator = torch.Generator().manual_seed(0)
    train, test = (
        Split(
            torch.randint(256, (size, *shape), dtype=torch.uint8, generator=generator),
            torch.randint(class_count, (size,), generator=generator),
        )
        for size in (train_size, test_size)
    )
    return Data(train, test, tuple(map(str, range(class_count))), torch.tensor(127.5), torch.tensor(127.5))
