import os

import torch


def test_torch_has_no_more_threads_than_this_worker_has_cores():
    assert torch.get_num_threads() <= len(os.sched_getaffinity(0))
