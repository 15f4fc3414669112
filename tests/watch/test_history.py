"""Who may stop the allocator's history, with a stand-in for the part of PyTorch that needs a GPU."""

import pytest
import torch

from faultlab.instruments.watch.history import History


@pytest.fixture
def recording(monkeypatch):
    """Every setting that the allocator has been given. As in PyTorch, the first one starts CUDA."""
    settings, queued = [], []

    def start_cuda():
        while queued:
            queued.pop()()

    def record(enabled, *_):
        start_cuda()
        settings.append(enabled)

    monkeypatch.setattr(torch.cuda, "_lazy_call", queued.append)
    monkeypatch.setattr(torch.cuda, "init", start_cuda)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: not queued)
    monkeypatch.setattr(torch._C, "_cuda_isHistoryEnabled", lambda: any(settings[-1:]), raising=False)
    for name in ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy"):
        monkeypatch.setattr(torch._C, name, record, raising=False)
    return settings


def test_the_watch_stops_its_own_recording_and_leaves_no_hook(recording):
    before = dict(vars(torch.cuda.memory))
    history = History()
    torch.cuda.init()
    history.stop()
    assert recording == ["all", None] and vars(torch.cuda.memory) == before


@pytest.mark.parametrize("enabled", ["all", True])
@pytest.mark.parametrize("cuda_first", [False, True])
def test_a_recording_that_the_program_starts_is_not_stopped(recording, enabled, cuda_first):
    """Stopping would also empty it, before the program has saved it."""
    history = History()
    if cuda_first:
        torch.cuda.init()
    torch.cuda.memory._record_memory_history(enabled=enabled)
    history.stop()
    assert recording == ["all", enabled]
