"""The rows that start from files give their oracle's bytes."""

from dataclasses import replace

import pytest

from samepix.bench.runner import run_row
from samepix.bench.studies import command
from samepix.bench.workload import one_size
from samepix.bench.workloads import files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("workload", files.WORKLOADS, ids=lambda workload: workload.name)
def test_a_file_workload_is_exact(workload):
    alone = replace(workload, peers=(), floors=workload.floors[:1])
    assert run_row(alone, one_size(270, 482), "cpu", 0).samepix.exact


def test_run_and_batches_write_the_same_bytes():
    (workload,) = command.STUDY
    result = workload.study(workload, one_size(270, 482), "cpu", 0.003)
    assert (result.samepix.exact, result.batch) == (True, 3)
    assert result.figures["time over batches"] > 0
