"""The capture of a step as a CUDA graph."""

import gc

import pytest
import torch

from hcore_init.training.stacked.cuda_graphs import run_and_capture

pytestmark = pytest.mark.gpu

DEVICE = torch.device("cuda:0")
TEMPORARY_VALUE_COUNT = 2**26


def capture_addition(total, increment):
    def add_increment():
        total.add_(torch.full((TEMPORARY_VALUE_COUNT,), increment, device=DEVICE)[-1])

    return run_and_capture(add_increment, DEVICE)


def test_graphs_share_memory_and_replay_in_any_order():
    totals = torch.zeros(2, device=DEVICE)
    replay_first = capture_addition(totals[0], 1.0)
    reserved_bytes = torch.cuda.memory_reserved(DEVICE)
    replay_second = capture_addition(totals[1], 10.0)
    assert torch.cuda.memory_reserved(DEVICE) < reserved_bytes + 2 * TEMPORARY_VALUE_COUNT
    for replay in (replay_second, replay_first, replay_second):
        replay()
    del replay_first
    replay_second()
    assert totals.tolist() == [2, 40]


def test_a_failed_capture_restores_the_stream_and_allows_another():
    total, stream = torch.zeros((), device=DEVICE), torch.cuda.current_stream(DEVICE)

    def raise_during_capture():
        total.mul_(1)
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        run_and_capture(raise_during_capture, DEVICE)
    assert torch.cuda.current_stream(DEVICE) == stream and gc.isenabled()
    capture_addition(total, 1.0)()
    assert total.item() == 2
