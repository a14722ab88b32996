"""The rows that start from files give their oracle's bytes."""

from dataclasses import replace

import pytest

from samepix.bench import cases
from samepix.bench.runner import run_row
from samepix.bench.workload import BenchCase, one_size
from samepix.bench.workloads import files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("workload", files.WORKLOADS, ids=lambda workload: workload.name)
def test_a_file_workload_is_exact(workload):
    alone = replace(workload, peers=(), floors=workload.floors[:1])
    assert run_row(BenchCase(alone, one_size(270, 482)), 0).samepix.exact


def test_run_and_batches_write_the_same_bytes():
    (case,) = cases(["command"], ["cpu"])
    result = case.workload.study(case, 0.003)
    assert (result.samepix.exact, result.batch) == (True, 3)
    assert result.figures["time over batches"] > 0
